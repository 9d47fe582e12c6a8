"""Keeps test problems out of a source that has too many to list."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.errors import InputError
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.hashing import mix, some_of
from arithjax.tasks.sampling import PoolSource, Source
from arithjax.tasks.tokens import Problems

_TRIAL_DRAWS = 4096
_LEAST_SHARE_LEFT = 0.1


class Filter:
    """Draws more than it needs, and drops the problems that have a test problem's hash."""

    def __init__(self, draw: Callable[..., Problems], tested: Problems, setting: str) -> None:
        self._barred = np.unique(_hashes(tested.prompt))
        trial = backend.jit(lambda: draw(key_for(0, Purpose.HELD_OUT), _TRIAL_DRAWS))()
        self._share_left = self.is_free(np.asarray(trial.prompt)).mean()
        if self._share_left < _LEAST_SHARE_LEFT:
            raise InputError(
                f"{setting} holds {1 - self._share_left:.0%} of what training would draw. "
                "Test on fewer problems, or give the rest as data.train_file."
            )

    def is_free(self, prompt: NDArray) -> NDArray[np.bool_]:
        return ~np.isin(_hashes(prompt), self._barred)

    def first_free(self, sample: Callable[..., Problems], key: Any, size: int) -> Problems:
        drawn = sample(key, math.ceil((1.25 * size + 64) / self._share_left))
        hashes, barred = _hashes(drawn.prompt), jnp.asarray(self._barred)
        nearest = barred.at[jnp.searchsorted(barred, hashes)].get(mode="clip")
        return drawn.take(some_of(nearest != hashes, size))


class RejectingSource:
    def __init__(self, source: Source, tested: Problems, setting: str) -> None:
        self._source, self._filter = source, Filter(source.draw, tested, setting)

    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._filter.first_free(self._source.fixed_set, key, size)

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._filter.first_free(self._source.draw, key, size)

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        return self._source.can_draw(problems) & self._filter.is_free(problems.prompt)


def without(source: Source, tested: Problems, setting: str) -> Source:
    """`setting` names those test problems in errors."""
    if isinstance(source, PoolSource):
        return source.without(tested)
    return RejectingSource(source, tested, setting)


def _hashes(prompt: np.ndarray | jax.Array) -> Any:
    """The same on the host and on a device."""
    cells = (np.arange(1, prompt.shape[1] + 1)[None] << 16 | prompt).astype(np.uint32)
    return mix(mix(cells).sum(axis=1, dtype=np.uint32))
