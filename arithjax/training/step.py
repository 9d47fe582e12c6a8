"""How one seed starts, trains and is evaluated. These are pure functions with no seed axis."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from arithjax import backend
from arithjax.config.components import is_shipped, lookup
from arithjax.config.groups import CheckpointConfig, InitConfig
from arithjax.config.reuse import is_reusable, shared
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.metrics.base import Measured, metrics_named, values_of
from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks
from arithjax.models.network import BoundModel
from arithjax.models.precision import widen
from arithjax.optimizers.base import Hyperparameters, Packed
from arithjax.programs import digest_of
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.file_source import files_of
from arithjax.tasks.tokens import Problems
from arithjax.training.data import FixedSet, Tested, data_for
from arithjax.training.networks import network_for

HEALTHY = -1
_USUAL_SEEDS = 8


class Constants(NamedTuple):
    """What stays the same while a seed trains."""

    seed: Any
    hyper: Hyperparameters
    frozen: Params


class TrainState(NamedTuple):
    """All that a resumed run needs. `loss_sum` starts over every `eval.every` steps, and
    `diverged_at` is a step, or HEALTHY."""

    params: Params
    optimizer: Packed
    loss_sum: Any
    diverged_at: Any


class Carry(NamedTuple):
    """What one chunk of steps hands to the next: the state, the epoch that is under way, and the
    last step's gradient norm."""

    state: TrainState
    epoch: Any
    gradient_norm: Any


class _Stepping(NamedTuple):
    """What one step hands to the next. The gradient is carried out of the loop, so that no step
    pays for its norm."""

    state: TrainState
    grads: Params
    rounded: Params


class Trainer:
    """`platform` is the one to compile for, if not this machine's."""

    def __init__(self, config: Config, platform: str | None = None) -> None:
        self.config, self.data = config, data_for(config)
        self.network = network_for(config, platform)
        # A file's problems may have any length.
        self.trained = self.network if config.data.train_file else self.network.shortened
        self.trainable_shapes, _ = trees.split(self.network.shapes, config.init.freeze)
        if not self.trainable_shapes:
            raise InputError("init.freeze must leave some weights to train.")

    def initial_params(self, seeds: Sequence[int]) -> Params:
        """On the host, with the seed axis first."""
        program, pinned = self.network.initializer, self.config.init.seed
        # Effort changes a normal draw's last bits, so it must not follow the number of seeds.
        tuned = program.lower(np.int32(0)).worth_tuning(_USUAL_SEEDS)
        each = (program(np.int32(x if pinned is None else pinned), tuned=tuned) for x in seeds)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *map(jax.device_get, each))

    def start(
        self, params: Params, constants: Constants, kept: Problems | None, step: Array
    ) -> tuple[Carry, FixedSet | None]:
        """A fresh optimizer for `params`, and the data of a run that has taken `step` steps."""
        optimizer, zero = self.config.optimizer, jnp.zeros((), jnp.float32)
        initial = optimizer.chain(constants.hyper, jnp.int32(0), self.config.total_steps).init(
            params
        )
        state = TrainState(params, optimizer.pack(initial), zero, jnp.int32(HEALTHY))
        epoch = self.data.epoch(
            constants.seed, jnp.maximum(step - 1, 0) // self.config.steps_per_epoch
        )
        if kept is None:
            return Carry(state, epoch, zero), None
        memory = self.network.encode(constants.frozen, kept.prompt.astype(jnp.int32))
        return Carry(state, epoch, zero), FixedSet(kept, memory)

    def advance(
        self, carry: Carry, constants: Constants, fixed: FixedSet | None, start: Array, stop: Array
    ) -> Carry:
        """Takes steps `start` to `stop - 1`. Both are traced, so one program does for a run."""
        per_epoch, seed = self.config.steps_per_epoch, constants.seed

        def train_epoch(number: Array, loop: tuple[_Stepping, Any]) -> tuple[_Stepping, Any]:
            stepping, epoch = loop
            first = jnp.maximum(start, number * per_epoch)
            begins = first == number * per_epoch
            epoch = jax.lax.cond(begins, lambda: self.data.epoch(seed, number), lambda: epoch)

            def train_step(step: Array, before: _Stepping) -> _Stepping:
                batch = self.data.batch(seed, fixed, epoch, step)
                state, grads = self.step(before.state, constants, *batch, step, before.rounded)
                return _Stepping(state, grads, self._rounded(state.params))

            last = jnp.minimum(stop, (number + 1) * per_epoch)
            return jax.lax.fori_loop(first, last, train_step, stepping), epoch

        params = carry.state.params
        stepping = _Stepping(carry.state, optax.tree.zeros_like(params), self._rounded(params))
        (state, grads, _), epoch = jax.lax.fori_loop(
            start // per_epoch, -(-stop // per_epoch), train_epoch, (stepping, carry.epoch)
        )
        return Carry(state, epoch, optax.tree.norm(grads))

    def step(
        self,
        state: TrainState,
        constants: Constants,
        batch: Problems,
        memory: Array | None,
        step: Array,
        rounded: Params | None = None,
    ) -> tuple[TrainState, Params]:
        """The next state, and the gradient. Frozen weights neither decay nor count in clipping."""
        config, optimizer = self.config, self.config.optimizer

        def loss_of(trainable: Params) -> Array:
            params = trees.merge(constants.frozen, trainable)
            return self.loss(params, batch, constants.seed, step, memory)

        point = trees.merge(state.params, jax.tree.map(widen, rounded or {}))
        loss, grads = jax.value_and_grad(loss_of)(point)
        chain = optimizer.chain(constants.hyper, step, config.total_steps, self.network.precision)
        before = optimizer.unpack(state.optimizer, chain.init(state.params), step)
        updates, after = chain.update(
            grads, before, state.params, value=loss, grad=grads, value_fn=loss_of
        )
        packed = optax.tree.cast_like(optimizer.pack(after), state.optimizer)
        loss_sum = jnp.where(step % config.eval_every == 0, 0, state.loss_sum) + loss
        diverges = (state.diverged_at == HEALTHY) & ~jnp.isfinite(loss)
        diverged_at = jnp.where(diverges, step, state.diverged_at)
        return TrainState(
            optax.apply_updates(state.params, updates), packed, loss_sum, diverged_at
        ), grads

    def _rounded(self, params: Params) -> Params:
        """The weight matrices in bfloat16, which an accelerator's optimizer writes in its own pass
        over them. The next step then need not read them in float32."""
        precision = self.network.precision
        if precision.name != "bfloat16" or precision.platform == "cpu":
            return {}
        leaves = trees.leaves(params).items()
        return trees.tree(
            {path: precision.store(x) for path, x in leaves if path.endswith(".kernel")}
        )

    def loss(
        self,
        params: Params,
        batch: Problems,
        seed: Array | int,
        step: Array | int,
        memory: Array | None = None,
        paths: set[str] | None = None,
        sliced: bool = True,
    ) -> Array:
        """The training loss. `paths` and `sliced` are as for a `BoundModel`."""
        batch, hooks = self.trained.trim(batch), Hooks(key=key_for(seed, Purpose.MODEL, step))
        used = set() if paths is None else paths
        model = BoundModel(self.trained, params, hooks, (batch.prompt, memory), used, sliced)
        return self.config.objective.loss(model, batch, key_for(seed, Purpose.MASKS, step))

    def evaluated(self, carry: Carry, constants: Constants, step: Array) -> Params:
        """The trainable weights that are scored and saved in checkpoints."""
        optimizer, state = self.config.optimizer, carry.state
        if not self.has_two_iterates:
            return state.params
        initial = optimizer.chain(constants.hyper, step, self.config.total_steps).init(state.params)
        return optimizer.evaluated(optimizer.unpack(state.optimizer, initial, step), state.params)

    @functools.cached_property
    def has_two_iterates(self) -> bool:
        """Whether the optimizer is evaluated at other weights than those that it trains."""
        optimizer, found = self.config.optimizer, []

        def compare(params: Params, hyper: Hyperparameters) -> None:
            state = optimizer.chain(hyper, jnp.int32(0), 1).init(params)
            found.append(optimizer.evaluated(state, params) is not params)

        if not is_shipped(type(optimizer)):
            backend.eval_shape(compare, self.trainable_shapes, optimizer.hyperparameters())
        return any(found)

    def evaluate(
        self,
        carry: Carry,
        constants: Constants,
        fixed: FixedSet | None,
        tested: Tested,
        step: Array,
    ) -> dict[str, Array]:
        """Accuracies are (solved, problems), for the host to divide exactly."""
        config, state, seed = self.config, carry.state, constants.seed
        model = BoundModel(
            self.network, trees.merge(constants.frozen, self.evaluated(carry, constants, step))
        )
        seen = self.data.seen(seed, fixed, carry.epoch, step)
        unseen = Problems(*(part.astype(jnp.int32) for part in tested.problems))
        keys = key_for(seed, Purpose.DECODING), key_for(seed, Purpose.HELD_OUT_MASKS)
        solved, held_out_loss = config.objective.scores(model, seen, unseen, tested.count, keys)
        fitted, right = jnp.split(solved, [seen.size])
        counted = jnp.arange(unseen.size) < tested.count
        of_parts = {
            f"held_out_accuracy/{name}": counted & (tested.part == index)
            for index, name in enumerate(self.data.parts)
        }
        finite = jnp.stack(
            [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(model.params)]
        ).all()
        return {
            "loss": state.loss_sum / ((step - 1) % config.eval_every + 1),
            "held_out_loss": held_out_loss,
            "weight_norm": optax.tree.norm(model.params),
            "gradient_norm": carry.gradient_norm,
            "train_accuracy": jnp.array([fitted.sum(), seen.size]),
            **{
                name: jnp.array([(right & own).sum(), own.sum()])
                for name, own in (of_parts | {"held_out_accuracy": counted}).items()
            },
            "diverged_at": jnp.where(
                (state.diverged_at == HEALTHY) & ~finite, step, state.diverged_at
            ),
        }

    def measured(self, params: Params) -> Measured:
        return Measured(self.config, self.network, self.trained, params)

    def measure(
        self,
        carry: Carry,
        constants: Constants,
        fixed: FixedSet | None,
        tested: Tested,
        step: Array,
    ) -> dict[str, Array]:
        """`eval.metrics`, as a program of their own, so that they change no other's rounding."""
        model = self.measured(trees.merge(constants.frozen, self.evaluated(carry, constants, step)))
        batches = {
            "train": self.data.seen(constants.seed, fixed, carry.epoch, step),
            "held_out": Problems(*(part.astype(jnp.int32) for part in tested.problems)),
        }
        key, found = key_for(constants.seed, Purpose.METRICS, step), dict[str, Array]()
        for metric in metrics_named(self.config.eval.metrics):
            found |= values_of(metric, model, batches[metric.on], key)
        return found

    @functools.cached_property
    def shapes(self) -> tuple[Carry, Constants, FixedSet | None]:
        """Those of `advance`'s first three arguments."""
        frozen = trees.split(self.network.shapes, self.config.init.freeze)[1]
        constants = Constants(
            jax.ShapeDtypeStruct((), "int32"), self.config.optimizer.hyperparameters(), frozen
        )
        carry, fixed = backend.eval_shape(
            self.start, self.trainable_shapes, constants, self.data.kept_shapes, 0
        )
        return carry, constants, fixed

    @functools.cached_property
    def rule_digest(self) -> str | None:
        """A user's `transform` may read `self.learning_rate` and the like, which puts that run's
        value into the program. Runs can share one only if this is the same for them."""
        optimizer = self.config.optimizer
        if is_shipped(type(optimizer)):
            return None

        def update(params: Params, hyper: Hyperparameters, loss: Array) -> Any:
            rule = optimizer.rule(hyper, hyper["learning_rate"])
            extra = {"value": loss, "grad": params, "value_fn": optax.tree.norm}
            updates, state = rule.update(params, rule.init(params), params, **extra)
            return updates, state, optimizer.evaluated({"rule": state}, params)

        with backend.pinned():
            shapes = self.trainable_shapes, optimizer.hyperparameters(), np.float32(0)
            return digest_of(jax.jit(update).lower(*shapes).as_text())

    @functools.cached_property
    def metrics_digest(self) -> str | None:
        """The same for a user's metric, which may read them from `model.config`."""
        if all(is_shipped(type(x)) for x in metrics_named(self.config.eval.metrics)):
            return None
        with backend.pinned():
            shapes = *self.shapes, self.data.tested_shapes, np.int32(0)
            return digest_of(jax.jit(self.measure).lower(*shapes).as_text())

    @functools.cached_property
    def traced_loss(self) -> tuple[str, Any]:
        """Which path computes the loss, and the shapes that it keeps for the gradient."""
        spec, paths = self.config.task.token_spec, set[str]()
        lengths = spec.prompt_length, spec.answer_length
        batch = Problems(
            *(jax.ShapeDtypeStruct((self.config.batch_size, n), "int32") for n in lengths)
        )

        def kept(params: Params, batch: Problems) -> Any:
            # A sliced loss keeps only its gradient, which would hide the size of its activations.
            def loss_of(params: Params) -> Array:
                return self.loss(params, batch, 0, 0, paths=paths, sliced=False)

            loss, backward = jax.vjp(loss_of, params)
            if jnp.shape(loss):
                raise InputError(
                    f"{self.config.objective.name}.loss() must give a scalar, not {loss.shape}."
                )
            return backward

        shapes = backend.eval_shape(kept, self.network.shapes, batch)
        return " and ".join(sorted(paths)), shapes


def program_of(config: Config) -> Config:
    """Runs can share a compiled program if this is the same for them."""
    optimizer = dataclasses.replace(config.optimizer)
    vars(optimizer).update(dict.fromkeys(optimizer.hyperparameters(), 1.0))
    init = InitConfig(config.init.seed, freeze=config.init.freeze)
    return dataclasses.replace(config, seeds=(0,), optimizer=optimizer, init=init)


def trainer_for(config: Config) -> Trainer:
    """Returns one trainer, and so one set of programs, for all configs that differ in no step."""
    components = config.task, config.model, config.objective, config.optimizer
    metrics = [lookup("metric", name) for name in config.eval.metrics]
    # A file may change, and a run opens without its metrics' code.
    if files_of(config.data) or None in metrics:
        return Trainer(config)
    if not is_reusable([*map(type, components), *metrics]):
        return Trainer(config)
    clips = config.optimizer.clip_norm is not None
    return shared(Trainer, _without_length(program_of(config), clips=clips))


def _without_length(program: Config, *, clips: bool) -> Config:
    """Leaves out the checkpoints, and the run's length unless the learning rate follows it."""
    program = dataclasses.replace(program, checkpoint=CheckpointConfig())
    if not clips:
        vars(program.optimizer)["clip_norm"] = None
    if program.optimizer.schedule != "constant":
        return program
    one_step = dataclasses.replace(program.train, epochs=None, steps=1)
    return dataclasses.replace(program, train=one_step)
