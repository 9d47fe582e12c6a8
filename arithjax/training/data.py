"""One seed's problems: its fixed set, each epoch's order or draw, and each step's batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax.config.schema import Config
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.split import Split
from arithjax.tasks.tokens import Problems

_MOST_AHEAD = 2**13


class Tested(NamedTuple):
    """The test problems of one seed's log: the first `count`, and then repeats of them. In a
    mixture, `part` has the index of each one's part."""

    problems: Problems
    count: Any
    part: Any = None


class FixedSet(NamedTuple):
    """A training set that stays on the device, with its encoder states if those cannot change."""

    problems: Problems
    memory: Any


class Data:
    """`parts` are the names of a mixture's."""

    parts: tuple[str, ...] = ()

    def __init__(self, config: Config) -> None:
        self._config, self._size, self._resample = config, config.data.size, config.data.resample
        self.split = Split(config.task, config.data)
        self.source, self.held_out = self.split.source, self.split.held_out
        # A full batch needs no shuffling, except for MDM, whose mask count depends on the row.
        self._in_order = config.train.batch_size == "full" and config.objective.causal
        # A call to the host costs as much as a small batch, so it brings a short epoch's at once.
        self._ahead = self._resample == "step" and config.data.stream and self._size <= _MOST_AHEAD
        self._width = self.split.size // self._size
        self._compact = np.min_scalar_type(len(config.task.token_spec.vocabulary))

    def kept(self, seeds: Sequence[int]) -> Problems | None:
        """The sets that stay on the device, unless problems are resampled."""
        return self.split.fixed_sets(seeds, self._compact) if self._resample == "never" else None

    def tested(self, trained_on: Sequence[NDArray[np.bool_]]) -> Tested:
        """For each seed, the first test problems that it has not trained on, if it has any."""
        size = min(self._config.eval_size * max(len(self.parts), 1), self.held_out.size)
        chosen = [self._first(np.flatnonzero(~own | own.all())) for own in trained_on]
        rows = np.stack([np.resize(own, size) for own in chosen])
        counts = np.array([len(own) for own in chosen], np.int32)
        return Tested(_cast(self.held_out, self._compact).take(rows), counts, self._parts_of(rows))

    @property
    def tested_shapes(self) -> Tested:
        """Those of one seed's."""
        tested = self.tested([np.zeros(self.held_out.size, bool)])
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), tested)

    @property
    def kept_shapes(self) -> Problems | None:
        """Those of one seed's."""
        size = self.split.size
        shapes = (jax.ShapeDtypeStruct((size, x.shape[1]), self._compact) for x in self.held_out)
        return Problems(*shapes) if self._resample == "never" else None

    def epoch(self, seed: Array, number: Array) -> Array | Problems | None:
        """The fixed set's order in that epoch, or its fresh problems."""
        if self._resample == "never" and not self._in_order:
            return jax.random.permutation(self._key(seed, Purpose.SHUFFLE, number), self._size)
        if self._resample == "epoch":
            return _cast(self._draw(seed, number, self.split.size), self._compact)
        if self._ahead:
            count, size = self._config.steps_per_epoch, self._config.batch_size * self._width
            steps = number * count + jnp.arange(count)
            return _cast(jax.vmap(lambda x: self._draw(seed, x, size))(steps), self._compact)
        return None

    def batch(
        self, seed: Array, fixed: FixedSet | None, epoch: Any, step: Array
    ) -> tuple[Problems, Array | None]:
        """A step's problems, and their encoder states if those are known."""
        size = self._config.batch_size
        if self._resample == "step":
            return self._fresh(seed, epoch, step), None
        first = step % self._config.steps_per_epoch * size
        rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), epoch)
        taken = slice(None) if self._in_order else rows
        problems, memory = jax.tree.map(lambda x: x[taken], fixed) if fixed else (rows, None)
        return _cast(problems, jnp.int32), memory

    def batch_at(self, seed: Array, kept: Problems | None, step: Array) -> Problems:
        """`batch`, outside the training loop."""
        epoch = self.epoch(seed, step // self._config.steps_per_epoch)
        return self.batch(seed, FixedSet(kept, None) if kept else None, epoch, step)[0]

    def seen(self, seed: Array, fixed: FixedSet | None, epoch: Any, step: Array) -> Problems:
        """The problems on which training accuracy is measured after `step` steps."""
        size = min(self._config.eval_size, self._size)
        if self._resample == "step":
            return self._draw(seed, jnp.maximum(step - 1, 0), size)
        return _cast((fixed.problems if fixed else epoch).take(slice(size)), jnp.int32)

    def _first(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        return rows[: self._config.eval_size]

    def _parts_of(self, rows: NDArray[np.intp]) -> NDArray[np.int32] | None:
        return None

    def _fresh(self, seed: Array, epoch: Any, step: Array) -> Problems:
        if self._ahead:
            return _cast(epoch.take(step % self._config.steps_per_epoch), jnp.int32)
        return self._draw(seed, step, self._config.batch_size * self._width)

    def _draw(self, seed: Array, number: Array, size: int) -> Problems:
        return self.source.draw(self._key(seed, Purpose.DATA, number + 1), size)

    def _key(self, seed: Array, purpose: Purpose, step: Array | int) -> Array:
        pinned = self._config.data.seed
        return key_for(seed if pinned is None else pinned, purpose, step)


class MixedData(Data):
    """Wherever `Data` has a problem, this has one of each trained part, side by side. The weights
    of the step then choose one."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        assert isinstance(config.task, Mixture)
        self.parts, self._curriculum = tuple(config.task.members), config.task.curriculum
        self._tested_parts = config.task.part_indices(self.held_out).astype(np.int32)

    def batch(
        self, seed: Array, fixed: FixedSet | None, epoch: Any, step: Array
    ) -> tuple[Problems, Array | None]:
        size = self._config.batch_size
        if self._resample == "step":
            chosen = self._chosen(seed, jnp.arange(size), step)
            return self._fresh(seed, epoch, step).take(chosen), None
        rows = step % self._config.steps_per_epoch * size + jnp.arange(size)
        chosen = self._chosen(seed, epoch[rows] if fixed and not self._in_order else rows, step)
        problems, memory = jax.tree.map(lambda x: x[chosen], fixed or (epoch, None))
        return _cast(problems, jnp.int32), memory

    def seen(self, seed: Array, fixed: FixedSet | None, epoch: Any, step: Array) -> Problems:
        size, last = min(self._config.eval_size, self._size), jnp.maximum(step - 1, 0)
        chosen = self._chosen(seed, jnp.arange(size), last)
        if self._resample == "step":
            return self._draw(seed, last, size * self._width).take(chosen)
        return _cast((fixed.problems if fixed else epoch).take(chosen), jnp.int32)

    def _first(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        parts, size = self._parts_of(rows), self._config.eval_size
        return np.sort(np.concatenate([rows[parts == part][:size] for part in np.unique(parts)]))

    def _parts_of(self, rows: NDArray[np.intp]) -> NDArray[np.int32]:
        return self._tested_parts[rows]

    def _chosen(self, seed: Array, rows: Array, step: Array) -> Array:
        key = self._key(seed, Purpose.PARTS, step)
        return rows * self._width + self._curriculum.choose(key, len(rows), step)


def data_for(config: Config) -> Data:
    return (MixedData if isinstance(config.task, Mixture) else Data)(config)


def _cast(problems: Problems, dtype: Any) -> Problems:
    return Problems(*(part.astype(dtype) for part in problems))
