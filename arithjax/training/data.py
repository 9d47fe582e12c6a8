"""One seed's problems: its fixed set, each epoch's order or draw, and each step's batch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax import backend
from arithjax.config.schema import Config, DataConfig
from arithjax.errors import unknown
from arithjax.randomness import Purpose, key_for
from arithjax.tasks import Problems, Task
from arithjax.tasks.given import FileSource, files_of
from arithjax.tasks.sampling import Source
from arithjax.tasks.streaming import StreamSource


class FixedSet(NamedTuple):
    """A training set that stays on the device, with its encoder states if those cannot change."""

    problems: Problems
    memory: Any


class Data:
    def __init__(self, config: Config) -> None:
        self._config, self._size, self._resample = config, config.data.size, config.data.resample
        task, data = config.task, dataclasses.replace(config.data, seed=None)
        self.source: Source = (
            FileSource(task, data) if files_of(data) else _source(task, data, task.digest)
        )
        self.held_out = self.source.held_out
        # Only masks, which are dealt out by place, can tell the order of a full batch.
        self._in_order = config.train.batch_size == "full" and config.objective.causal
        self._compact = np.min_scalar_type(len(config.task.format.vocabulary))

    def fixed_set(self, seed: Array) -> Problems:
        return self.source.fixed_set(self._key(seed, Purpose.DATA, 0), self._size)

    def fixed_sets(self, seeds: tuple[int, ...]) -> Problems:
        """On the host, with the seed axis first."""
        sets = [self._compiled_fixed_set(np.int32(seed)) for seed in seeds]
        return Problems(*map(np.stack, zip(*sets, strict=True)))

    def keep(self, seed: Array, encode: Callable[[Array], Array | None]) -> FixedSet | None:
        if self._resample != "never":
            return None
        problems = self.fixed_set(seed)
        return FixedSet(_cast(problems, self._compact), encode(problems.prompt))

    def epoch(self, seed: Array, number: Array) -> Array | Problems | None:
        """The fixed set's order in that epoch, or its fresh problems."""
        if self._resample == "never" and not self._in_order:
            return jax.random.permutation(self._key(seed, Purpose.SHUFFLE, number), self._size)
        if self._resample == "epoch":
            return _cast(self._draw(seed, number, self._size), self._compact)
        return None

    def batch(
        self, seed: Array, fixed: FixedSet | None, epoch: Any, step: Array
    ) -> tuple[Problems, Array | None]:
        """A step's problems, and their encoder states if those are known."""
        size = self._config.batch_size
        if self._resample == "step":
            return self._draw(seed, step, size), None
        first = step % self._config.steps_per_epoch * size
        rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), epoch)
        taken = slice(None) if self._in_order else rows
        problems, memory = jax.tree.map(lambda x: x[taken], fixed) if fixed else (rows, None)
        return _cast(problems, jnp.int32), memory

    def seen(self, seed: Array, fixed: FixedSet | None, epoch: Any, step: Array) -> Problems:
        """The problems on which training accuracy is measured after `step` steps."""
        size = min(self._config.eval.size, self._size)
        if self._resample == "step":
            return self._draw(seed, jnp.maximum(step - 1, 0), size)
        return _cast((fixed.problems if fixed else epoch).take(slice(size)), jnp.int32)

    @functools.cached_property
    def _compiled_fixed_set(self) -> Callable[..., Problems]:
        return backend.jit(self.fixed_set)

    def _draw(self, seed: Array, number: Array, size: int) -> Problems:
        return self.source.draw(self._key(seed, Purpose.DATA, number + 1), size)

    def _key(self, seed: Array, purpose: Purpose, step: Array | int) -> Array:
        pinned = self._config.data.seed
        return key_for(seed if pinned is None else pinned, purpose, step)


@functools.lru_cache(maxsize=8)
def _source(task: Task, data: DataConfig, digest: str) -> Source:
    """`digest` is part of the key, since equal settings need not give a user's task equal data."""
    if data.distribution not in task.distributions:
        raise unknown("data.distribution", data.distribution, task.distributions)
    return StreamSource(task, data) if data.stream else task.source(data)


def _cast(problems: Problems, dtype: Any) -> Problems:
    return Problems(*(part.astype(dtype) for part in problems))
