"""The optimizer interface: an optax transformation, with what all optimizers share."""

import copy
import math
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from arithjax.config.components import Component
from arithjax.config.fields import bounded, implied
from arithjax.config.groups import MAX_STEPS
from arithjax.errors import InputError
from arithjax.models.precision import FLOAT32, Precision
from arithjax.optimizers import modifications

# The traced settings by name, in which an ensemble's members may differ.
Hyperparameters = dict[str, Any]
# An optimizer's state as it is saved: nested dicts of plain arrays.
Packed = dict[str, Any]


class Optimizer(Component):
    """An optimizer of your own. Subclass it with a `name` and `transform`.

    A subclass is a frozen dataclass: its annotated fields become settings under `optimizer.`. It
    gets the schedule, clipping, Grokfast, orthogonal gradients and the fixed norm for free.

    Attributes:
      traced: float settings that `transform` can take as traced scalars. A sweep over them, as
        over the rate, the decay and clipping, trains as one ensemble.

    Example:
      >>> import optax
      >>> class Lion(arithjax.Optimizer):
      ...     name = "lion"
      ...     momentum: float = 0.9
      ...     def transform(self, learning_rate, weight_decay):
      ...         return optax.lion(learning_rate, self.momentum, weight_decay=weight_decay)
      >>> config = arithjax.preset("c2:ar,tiny", {"optimizer.name": "lion"})
      >>> arithjax.train(config, "runs/lion").config.optimizer.momentum
      0.9
    """

    kind = "optimizer"
    traced: ClassVar[tuple[str, ...]] = ()
    # While `transform` runs, this is the precision of the run.
    _precision: ClassVar[Precision] = FLOAT32

    learning_rate: float = bounded(1e-4, 0, 1e30)
    weight_decay: float = bounded(0.1, 0, 1000)
    clip_norm: float | None = bounded(None, 1e-9, 1e30)
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: int = bounded(0, 0, MAX_STEPS)
    grokfast: float = implied(0.0, 0, 1e6)
    orthogonal_gradient: bool = implied(False)
    fixed_norm: bool = implied(False)

    def transform(self, learning_rate: Array, weight_decay: Array) -> optax.GradientTransformation:
        """The update rule of one step.

        Args:
          learning_rate: a traced scalar, already scheduled.
          weight_decay: a traced scalar.

        Returns:
          Any optax transformation. If it takes `value`, `grad` or `value_fn`, it gets them.
        """
        raise InputError(f"The optimizer {self.name!r} must define transform().")

    def evaluated(self, state: optax.OptState, params: Any) -> Any:
        """The weights to score and to save in checkpoints.

        Args:
          state: the optimizer's. `state["rule"]` is that of `transform`.
          params: the weights that it trains.

        Returns:
          `params`; or for a schedule-free optimizer of optax's, its evaluation weights.
        """
        return modifications.schedule_free_weights(state, params)

    def hyperparameters(self) -> Hyperparameters:
        names = "learning_rate", "weight_decay", "clip_norm", *self.traced
        values = {name: getattr(self, name) for name in names}
        return {name: np.float32(math.inf if x is None else x) for name, x in values.items()}

    def chain(
        self,
        hyper: Hyperparameters,
        step: Array,
        total_steps: int,
        precision: Precision = FLOAT32,
    ) -> optax.GradientTransformationExtraArgs:
        """The whole update at `step`, with a state of its own for each part that is on."""
        rate = hyper["learning_rate"] * self._schedule(total_steps)(step)
        rule = self.rule(hyper, rate, precision)
        parts = {
            "clip_norm": optax.clip_by_global_norm(hyper["clip_norm"]),
            "orthogonal_gradient": modifications.orthogonal_gradient(),
            "grokfast": modifications.grokfast(self.grokfast),
            "rule": rule,
            "fixed_norm": modifications.fixed_norm(),
        }
        return optax.named_chain(
            *((name, part) for name, part in parts.items() if part is rule or getattr(self, name))
        )

    def rule(
        self, hyper: Hyperparameters, rate: Array, precision: Precision = FLOAT32
    ) -> optax.GradientTransformationExtraArgs:
        """`transform`, with the settings in `traced` taken from `hyper`."""
        traced = copy.copy(self)
        vars(traced).update({name: hyper[name] for name in self.traced}, _precision=precision)
        own = traced.transform(rate, hyper["weight_decay"])
        return modifications.with_current_hyperparameters(own)

    def _schedule(self, total_steps: int) -> optax.Schedule:
        """The learning rate at a step, as a share of its peak."""
        warmup, after = self.warmup_steps, optax.constant_schedule(1.0)
        if self.schedule == "cosine":
            after = optax.cosine_decay_schedule(1.0, max(total_steps - warmup, 1))
        if not warmup:
            return after
        return optax.join_schedules([optax.linear_schedule(0.0, 1.0, warmup), after], [warmup])

    def pack(self, state: optax.OptState) -> Packed:
        leaves = {_key(path): x for path, x in jax.tree.leaves_with_path(state) if jnp.size(x)}
        plain = {name: jax.random.key_data(x) if _is_key(x) else x for name, x in leaves.items()}
        return {"optimizer": plain} if plain else {}

    def unpack(self, packed: Packed, initial: optax.OptState, step: Array) -> optax.OptState:
        """The inverse of `pack`, given the state before the first step."""

        def restore(path: Any, like: Any) -> Any:
            leaf = packed["optimizer"][_key(path)] if jnp.size(like) else like
            return (
                jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like))
                if _is_key(like)
                else leaf
            )

        return jax.tree.map_with_path(restore, initial)


def _key(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key))
