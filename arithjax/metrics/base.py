"""The metric interface, for one seed."""

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from arithjax.config.components import Component, find
from arithjax.config.fields import build
from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks
from arithjax.models.network import BoundModel, Network
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.tokens import Problems

# The log's own. A name is a cell of metrics.csv, and so has no comma.
_TAKEN = re.compile(
    r"loss|diverged_at|(weight|gradient)_norm|(train|held_out|test)_(accuracy|loss)"
)
_NAME = re.compile(r"[\w.+-]+")


@dataclass(frozen=True)
class Measured:
    """One seed's model as plain `jax.numpy`, with gradients of any order and mode.

    Attributes:
      trained: `network`, with room only for the lengths that it trains on.
    """

    config: Config
    network: Network
    trained: Network
    params: Params

    def logits(self, prompt: Array, answer: Array) -> Array:
        """(batch, answer, vocab): those that predict each answer token, with `answer` as input."""
        return BoundModel(self.network.reference, self.params).logits(prompt, answer)

    def loss(
        self, batch: Problems, key: PRNGKeyArray | None = None, *, params: Params | None = None
    ) -> Array:
        """The training loss, at other `params` if given. `key` is as for `Run.loss`."""
        if not isinstance(batch, Problems):
            raise InputError("Call it as model.loss(batch), or model.loss(batch, params=...).")
        weights = self.params if params is None else params
        model_key, mask_key = (
            (None, key_for(0, Purpose.MASKS)) if key is None else jax.random.split(key)
        )

        def on(network: Network) -> Array:
            model = BoundModel(network.reference, weights, Hooks(key=model_key))
            objective = self.config.objective
            trimmed = network.trim(batch)
            most = max(network.layout.most_at_once, self.config.batch_size)
            if batch.size > most and objective.takes_weights:
                # This takes the problems in chunks, and so does its gradient.
                return objective.loss_of_first(model, trimmed, mask_key, jnp.int32(batch.size))
            return objective.loss(model, trimmed, mask_key)

        if self.trained is self.network:
            return on(self.network)
        # Training has room only for its own lengths, and a loss may count the padding.
        spec = self.trained.layout.spec
        fits = spec.vocabulary.is_padding(batch.prompt[:, spec.prompt_length :]).all()
        return jax.lax.cond(fits, lambda: on(self.trained), lambda: on(self.network))


class Metric(Component):
    """A quantity of your own for the training log. Subclass it with a `name` and `measure`, and
    list that name in `eval.metrics`.

    Attributes:
      on: whose problems `measure` gets: those of the log's "train" or "held_out" accuracy.

    Example:
      >>> class Peak(arithjax.Metric):
      ...     name = "peak"
      ...     def measure(self, model, batch, key):
      ...         return model.logits(batch.prompt, batch.answer).max()
      >>> config = arithjax.preset("c2:ar,tiny", {"eval.metrics": "peak"})
      >>> arithjax.train(config, "runs/peak").metrics.query("metric == 'peak'").shape
      (6, 4)
    """

    kind = "metric"
    on: ClassVar[Literal["train", "held_out"]] = "train"

    def measure(self, model: Measured, batch: Problems, key: PRNGKeyArray) -> Any:
        """One seed at one evaluation, in `jax.numpy`.

        Args:
          model: has `params`, `logits(prompt, answer)` and `loss(batch, key=None, params=None)`.
          batch: `eval.size` problems, as the tokens `batch.prompt` and `batch.answer`.
          key: for any random draws. It depends on the seed and the step.

        Returns:
          A scalar; or a dict of them, which are logged as NAME/KEY. A NaN is left out of the log.
        """
        raise InputError(f"The metric {self.name!r} must define measure().")


def metrics_named(names: Sequence[str]) -> list[Metric]:
    found = list(dict.fromkeys(build(find("metric", name), {}) for name in names))
    for metric in found:
        if _TAKEN.fullmatch(metric.name):
            raise InputError(f"The log has a {metric.name!r} of its own: rename that metric.")
        if metric.on not in ("train", "held_out"):
            raise InputError(f'{metric.name}.on must be "train" or "held_out", not {metric.on!r}.')
    return found


def values_of(
    metric: Metric, model: Measured, batch: Problems, key: PRNGKeyArray
) -> dict[str, Array]:
    """By their names in the log."""
    given = metric.measure(model, batch, key)
    parts = given.items() if isinstance(given, Mapping) and given else ()
    values: dict[tuple[str, ...], Any] = {(metric.name, str(k)): x for k, x in parts}
    values = values or {(metric.name,): given}
    for words, value in values.items():
        if not all(map(_NAME.fullmatch, words)):
            raise InputError(f"A metric's name has letters, digits and _.+- alone, not {words}.")
        if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
            what = f"shape {value.shape}" if hasattr(value, "shape") else repr(value)
            raise InputError(
                f"{metric.name}.measure() must give a scalar or a dict of them, not {what}."
            )
    return {"/".join(words): jnp.asarray(x, jnp.float32) for words, x in values.items()}
