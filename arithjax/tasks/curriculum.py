"""A mixture's weights, as each part's share of each step's batch."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.errors import InputError

# Which parts are ever trained on must not depend on a run's length, so all steps are looked at.
MAX_STEPS = 1_000_000


class Curriculum:
    def __init__(
        self, mixture: str, parts: tuple[str, ...], weights: Callable[[Array], Mapping[str, Any]]
    ) -> None:
        self._where, self._parts, self._weights = f"{mixture}.weights()", parts, weights

    @functools.cached_property
    def first_steps(self) -> dict[str, int]:
        """For each part that is ever trained on, the first step that may have it."""
        used = zip(self._parts, (self._table > 0).T, strict=True)
        return {name: int(steps.argmax()) for name, steps in used if steps.any()}

    def choose(self, key: PRNGKeyArray, size: int, step: Array) -> Int[Array, " size"]:
        """For each row of a batch, the index of its part among `first_steps`."""
        weights = self._at(step)[np.array(list(map(self._parts.index, self.first_steps)))]
        return jax.random.categorical(key, jnp.log(weights), shape=(size,))

    def require_valid(self, steps: int) -> None:
        if steps > MAX_STEPS:
            raise InputError(f"A mixture trains for up to {MAX_STEPS:,} steps, not {steps:,}.")
        if not (valid := self._is_valid[:steps]).all():
            given = dict(zip(self._parts, self._table[valid.argmin()].tolist(), strict=True))
            raise InputError(
                f"{self._where} gives {given} at step {valid.argmin():,}. Weights must be finite, "
                "none below 0, and one above."
            )

    @functools.cached_property
    def summary(self) -> NDArray[np.float64]:
        """Each part's mean share in windows of growing length, by which an edit is noticed."""
        weights = np.where(self._is_valid[:, None], self._table, 1)
        shares = weights / weights.sum(axis=1, keepdims=True, dtype=float)
        starts = np.unique(np.geomspace(1, MAX_STEPS, 48, dtype=int)) - 1
        means = np.add.reduceat(shares, starts) / np.diff(starts, append=MAX_STEPS)[:, None]
        return np.ravel(means)

    def _at(self, step: Array) -> Float[Array, " part"]:
        try:
            given = self._weights(step)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"{self._where} is compiled, so Python's `if`, `min` and `float` cannot read its "
                "step. Use jax.numpy, as in jnp.where(step < 500, 1, 0)."
            ) from error
        if not isinstance(given, Mapping) or set(given) != set(self._parts):
            raise InputError(f"{self._where} must give a dict of {', '.join(self._parts)}.")
        if any(map(jnp.shape, given.values())):
            raise InputError(f"{self._where} must give one number for each part.")
        return jnp.stack([jnp.asarray(given[name], jnp.float32) for name in self._parts])

    @functools.cached_property
    def _table(self) -> NDArray[np.float32]:
        """(step, part)."""
        return np.asarray(backend.jit(lambda: jax.vmap(self._at)(jnp.arange(MAX_STEPS)))())

    @functools.cached_property
    def _is_valid(self) -> NDArray[np.bool_]:
        table = self._table
        return np.asarray((np.isfinite(table) & (table >= 0)).all(axis=1) & table.any(axis=1))
