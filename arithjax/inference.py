"""One seed's trained model on one batch: the pure functions behind a `Run`'s methods."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from arithjax import backend
from arithjax.config.schema import Config, TrainConfig
from arithjax.errors import InputError, unknown
from arithjax.models.layers import Params
from arithjax.models.tap import Tap
from arithjax.objectives import Decoded, Objective, make_objective
from arithjax.randomness import Purpose, key_for
from arithjax.tasks import task_of


class Batch(NamedTuple):
    """`positions[digit]` predicts that digit; `edit_values` has each edit's own arrays."""

    prompt: Int[Array, "batch prompt"]
    answer: Int[Array, "batch answer"]
    positions: dict[int, Any]
    edit_values: list[tuple[Any, ...]]


class EditSite(NamedTuple):
    name: str
    function: Callable[..., Array]
    digit: int | None


@dataclass(frozen=True)
class Decode:
    """Queries are hashable, so that runs of one shape share their compiled programs."""

    objective: Objective
    edits: tuple[EditSite, ...]
    decoder: str

    def __call__(self, params: Params, seed: Array, batch: Batch, index: Array) -> Decoded:
        key = key_for(seed, Purpose.DECODING, index)
        tap = _tap((), self.edits, batch)
        with backend.precision(self.objective.config.train.precision):
            return self.objective.decode(params, batch.prompt, key, self.decoder, tap)


@dataclass(frozen=True)
class Observe:
    objective: Objective
    edits: tuple[EditSite, ...]
    names: tuple[str, ...]
    digit: int | None
    pooled: bool

    def __call__(self, params: Params, seed: Array, batch: Batch, index: Array) -> list[Array]:
        tap = _tap(self.names, self.edits, batch)
        with backend.precision(self.objective.config.train.precision):
            self.objective.forward(params, batch.prompt, batch.answer, tap)
        return [self._select(name, tap.seen[name], batch) for name in self.names]

    def _select(self, name: str, activation: Array, batch: Batch) -> Array:
        axis = _position_axis(name)
        if self.digit is not None:
            take = functools.partial(jnp.take, axis=axis)
            return jax.vmap(take)(activation, batch.positions[self.digit])
        if self.pooled:
            tokens = self.objective.tokens_at(name, batch.prompt, batch.answer)
            real = ~self.objective.format.vocabulary.is_padding(tokens)
            weights = real / real.sum(axis=1, keepdims=True)
            return jax.vmap(lambda w, x: jnp.tensordot(w, x, (0, axis)))(weights, activation)
        return activation


def objective_for(config: Config) -> Objective:
    """The same object for all configs that differ only in how they were trained."""
    train = TrainConfig(steps=1, precision=config.train.precision, fast_path=config.train.fast_path)
    objective = dataclasses.replace(config.objective, loss_span="answer")
    return _objective(Config(config.task, model=config.model, objective=objective, train=train))


@functools.lru_cache(maxsize=16)
def _objective(config: Config) -> Objective:
    return make_objective(config, task_of(config))


@functools.lru_cache(maxsize=16)
def activation_names(objective: Objective) -> tuple[str, ...]:
    """In the order in which the model computes them."""
    form, tap = objective.format, Tap(keep=None)

    def forward() -> None:
        prompt, answer = (jnp.zeros((1, n), int) for n in (form.prompt_length, form.answer_length))
        objective.forward(objective.init(jax.random.key(0)), prompt, answer, tap)

    jax.eval_shape(forward)
    return tuple(tap.seen)


def full_name(name: str, names: Sequence[str]) -> str:
    """`name`, or the one name that ends with it: "post_mlp" will do for a one-layer model."""
    matches = [full for full in names if f".{full}".endswith(f".{name}")]
    if len(matches) > 1:
        raise InputError(f"The activation {name!r} could be any of: {', '.join(matches)}.")
    if not matches:
        raise unknown("activation", name, names)
    return matches[0]


def _position_axis(name: str) -> int:
    """For one problem: patterns are (head, query, key), and all else has positions first."""
    return 1 if name.endswith("pattern") else 0


def _tap(keep: Sequence[str], edits: Sequence[EditSite], batch: Batch) -> Tap:
    def apply_all(name: str, activation: Array) -> Array:
        for site, values in zip(edits, batch.edit_values, strict=True):
            if site.name == name:
                position = None if site.digit is None else batch.positions[site.digit]
                activation = jax.vmap(functools.partial(_apply, site))(activation, position, values)
        return activation

    return Tap(keep, {site.name: functools.partial(apply_all, site.name) for site in edits})


def _apply(site: EditSite, activation: Array, position: Array | None, values: tuple) -> Array:
    axis = _position_axis(site.name)
    before = activation if position is None else jnp.take(activation, position, axis)
    after = jnp.asarray(site.function(before, *values), before.dtype)
    if after.shape != before.shape:
        raise InputError(f"The edit of {site.name} gave shape {after.shape}, not {before.shape}.")
    if position is None:
        return after
    return jax.lax.dynamic_update_index_in_dim(activation, after, position, axis)
