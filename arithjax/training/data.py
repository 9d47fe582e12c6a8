"""One seed's problems: its fixed set, each epoch's order or draw, and each step's batch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.config.schema import Config, DataConfig
from arithjax.errors import unknown
from arithjax.programs import Program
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
        return _fixed_set(self.source, self._size, self._seed(seed))

    def fixed_sets(self, seeds: Sequence[int], dtype: Any = np.int32) -> Problems:
        """On the host, with the seed axis first."""
        program = self._fixed_set_program
        drawn = (program(np.int32(self._seed(seed)), more=len(seeds)) for seed in seeds)
        sets = [_cast(jax.device_get(problems), dtype) for problems in drawn]
        return Problems(*map(np.stack, zip(*sets, strict=True)))

    def kept(self, seeds: Sequence[int]) -> Problems | None:
        """The sets that stay on the device, unless problems are resampled."""
        return self.fixed_sets(seeds, self._compact) if self._resample == "never" else None

    @property
    def kept_shapes(self) -> Problems | None:
        """Those of one seed's."""
        shapes = (
            jax.ShapeDtypeStruct((self._size, x.shape[1]), self._compact) for x in self.held_out
        )
        return Problems(*shapes) if self._resample == "never" else None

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
    def _fixed_set_program(self) -> Program:
        """One for all that train on a source, unless it is a user's, which may read any state."""
        make: Any = _shared_program if is_shipped(type(self.source)) else _program
        return make(self.source, self._size)

    def _draw(self, seed: Array, number: Array, size: int) -> Problems:
        return self.source.draw(self._key(seed, Purpose.DATA, number + 1), size)

    def _key(self, seed: Array, purpose: Purpose, step: Array | int) -> Array:
        return key_for(self._seed(seed), purpose, step)

    def _seed(self, seed: Any) -> Any:
        pinned = self._config.data.seed
        return seed if pinned is None else pinned


def _fixed_set(source: Source, size: int, seed: Array) -> Problems:
    return source.fixed_set(key_for(seed, Purpose.DATA), size)


def _program(source: Source, size: int) -> Program:
    return backend.jit(lambda seed: _fixed_set(source, size, seed))


_shared_program = functools.lru_cache(maxsize=8)(_program)


@functools.lru_cache(maxsize=8)
def _source(task: Task, data: DataConfig, digest: str) -> Source:
    """`digest` is part of the key, since equal settings need not give a user's task equal data."""
    if data.distribution not in task.distributions:
        raise unknown("data.distribution", data.distribution, task.distributions)
    return StreamSource(task, data) if data.stream else task.source(data)


def _cast(problems: Problems, dtype: Any) -> Problems:
    return Problems(*(part.astype(dtype) for part in problems))
