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
from arithjax.models.tap import Rows, Tap, position_axis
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
        tap, inputs = _tap(self.names, self.edits, batch), (params, batch.prompt, batch.answer)
        with backend.precision(self.objective.config.train.precision):
            if self.digit is None:
                self.objective.forward(*inputs, tap)
                seen = tap.seen
            else:
                seen = self.objective.observe_at(*inputs, batch.positions[self.digit], tap)
        return [self._pool(n, seen[n], batch) if self.pooled else seen[n] for n in self.names]

    def _pool(self, name: str, activation: Array, batch: Batch) -> Array:
        tokens = self.objective.tokens_at(name, batch.prompt, batch.answer)
        real = ~self.objective.format.vocabulary.is_padding(tokens)
        weights = real / real.sum(axis=1, keepdims=True)
        mean = functools.partial(jnp.tensordot, axes=(0, position_axis(name)), precision="highest")
        return jax.vmap(mean)(weights, activation)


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


def _tap(keep: Sequence[str], edits: Sequence[EditSite], batch: Batch) -> Tap:
    def edits_of(name: str) -> list[tuple[EditSite, tuple[Any, ...]]]:
        return [pair for pair in zip(edits, batch.edit_values, strict=True) if pair[0].name == name]

    def on_sequences(name: str, activation: Array) -> Array:
        for site, values in edits_of(name):
            position = None if site.digit is None else batch.positions[site.digit]
            activation = jax.vmap(functools.partial(_apply_at, site))(activation, position, values)
        return activation

    def on_rows(name: str, rows: Rows, vectors: Array) -> Array:
        for site, values in edits_of(name):
            assert site.digit is not None
            own = tuple(value[rows.example] for value in values)
            edited = jax.vmap(functools.partial(_apply, site))(vectors, own)
            at_digit = rows.position == batch.positions[site.digit][rows.example]
            vectors = jnp.where(at_digit[:, None], edited, vectors)
        return vectors

    names = {site.name for site in edits}
    at_digits = names - {site.name for site in edits if site.digit is None}
    return Tap(
        keep,
        {name: functools.partial(on_sequences, name) for name in names},
        {name: functools.partial(on_rows, name) for name in at_digits},
    )


def _apply_at(site: EditSite, activation: Array, position: Array | None, values: tuple) -> Array:
    if position is None:
        return _apply(site, activation, values)
    axis = position_axis(site.name)
    after = _apply(site, jnp.take(activation, position, axis), values)
    return jax.lax.dynamic_update_index_in_dim(activation, after, position, axis)


def _apply(site: EditSite, before: Array, values: tuple) -> Array:
    after = jnp.asarray(site.function(before, *values), before.dtype)
    if after.shape != before.shape:
        raise InputError(f"The edit of {site.name} gave shape {after.shape}, not {before.shape}.")
    return after
