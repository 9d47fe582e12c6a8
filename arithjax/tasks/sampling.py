"""Where training problems come from. All draws are pure functions that run on the device."""

import functools
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.tasks.tokens import Problems, among


class Source(Protocol):
    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        """A training set to keep: without repeats, where the distribution allows."""

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        """Independent draws from the training distribution."""

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        """On the host: which of these `draw` can give."""


class TaskSource(Source, Protocol):
    """A task's own source, which keeps some of its problems for testing."""

    @property
    def held_out(self) -> Problems:
        """Shared by all seeds. Any prefix of them is a fair sample."""


@dataclass(frozen=True)
class Distribution:
    """A training distribution over a list of problems.

    Attributes:
      weights: each problem's relative chance.
      strata: if given, a fixed set takes distinct problems, equally many from each stratum.
        Otherwise it is drawn by weight, with replacement.
    """

    weights: NDArray[np.float64]
    strata: NDArray[np.int64] | None = None

    @classmethod
    def uniform(cls, allowed: NDArray[np.bool_]) -> "Distribution":
        return cls(allowed.astype(float), np.zeros(len(allowed), np.int64))

    @classmethod
    def stratified(cls, strata: NDArray[np.int64]) -> "Distribution":
        return cls(1 / np.bincount(strata)[strata], strata)


class PoolSource:
    """Draws from a list of problems."""

    def __init__(
        self,
        candidates: Problems,
        distribution: Distribution,
        held_out: Problems,
        data: DataConfig,
        note: str = "",
    ) -> None:
        possible = distribution.weights > 0
        self.held_out, self._data, self._note = held_out, data, note
        self.candidates = candidates if possible.all() else candidates.take(possible)
        self._weights = distribution.weights[possible]
        self._strata = None
        if distribution.strata is not None and data.split != "independent":
            self._strata = distribution.strata[possible]

        needed = data.size if self._strata is not None and data.resample == "never" else 1
        if possible.sum() < needed:
            setting = "data.test_file" if data.test_file else "data.held_out"
            raise InputError(
                f"data.size is {data.size:,}, but only {possible.sum():,} distinct training "
                f"problems are left beside the {held_out.size:,} held out ({setting}).{note}"
            )

    def without(self, tested: Problems) -> "PoolSource":
        weights = self._weights * ~among(self.candidates.prompt, tested.prompt)
        rest = Distribution(weights, self._strata)
        return type(self)(self.candidates, rest, tested, self._data, self._note)

    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        return _take(self.candidates, self.fixed_rows(key, size))

    def fixed_rows(self, key: PRNGKeyArray, size: int) -> jax.Array:
        """Returns the indices of a fixed set among `candidates`."""
        if self._strata is None:
            return self._drawn_rows(key, size)
        within_key, between_key = jax.random.split(key)
        strata = np.sort(self._strata)
        by_stratum = jnp.lexsort((jax.random.bits(within_key, strata.shape), self._strata))
        rank = np.arange(len(strata)) - np.searchsorted(strata, strata)
        # Take every stratum's first problem, then every stratum's second, and so on.
        turns = jnp.lexsort((jax.random.bits(between_key, strata.shape), rank))
        return by_stratum[turns[:size]]

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return _take(self.candidates, self._drawn_rows(key, size))

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        return among(problems.prompt, self.candidates.prompt)

    def _drawn_rows(self, key: PRNGKeyArray, size: int) -> jax.Array:
        uniform = jax.random.uniform(key, (size,), jnp.float32)
        # Rounding can leave the last cumulative weight below a draw.
        rows = jnp.searchsorted(self._cumulative, uniform, side="right")
        return jnp.minimum(rows, len(self._cumulative) - 1)

    @functools.cached_property
    def _cumulative(self) -> NDArray[np.float32]:
        return (np.cumsum(self._weights) / self._weights.sum()).astype(np.float32)


class SampledPool(PoolSource):
    """A fixed set is what drawing by weight gives, once repeats are dropped."""

    def fixed_rows(self, key: PRNGKeyArray, size: int) -> jax.Array:
        if self._strata is None:
            return self._drawn_rows(key, size)
        noisy = jax.random.gumbel(key, self._weights.shape) + np.log(self._weights, dtype="f")
        # Shuffled, since frequent problems come first, and any prefix must be a fair sample.
        return jax.random.permutation(jax.random.fold_in(key, 1), jnp.argsort(-noisy)[:size])


@dataclass(frozen=True, eq=False)
class ListSource:
    """A training file's lines, repeats included."""

    problems: Problems

    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        return _take(self.problems, jax.random.permutation(key, self.problems.size)[:size])

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return _take(self.problems, jax.random.randint(key, (size,), 0, self.problems.size))

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        return among(problems.prompt, self.problems.prompt)


def require_held_out(data: DataConfig, distinct: int, task: str, note: str = "") -> None:
    if data.held_out > distinct:
        raise InputError(
            f"data.held_out is {data.held_out:,}, but {task} has only {distinct:,} distinct "
            f"problems to draw from.{note}"
        )


def _take(problems: Problems, index: jax.Array) -> Problems:
    """A pool may hold its tokens in a smaller type than the int32 that it gives."""
    return Problems(*(jnp.asarray(part)[index].astype(jnp.int32) for part in problems))
