"""The one place that decides what is tested, and keeps it out of training."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from arithjax import backend
from arithjax.config.groups import MAX_SET_SIZE, DataConfig
from arithjax.config.reuse import shared
from arithjax.errors import InputError, unknown
from arithjax.programs import Program
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.base import TokenTask
from arithjax.tasks.file_source import listed_in, problems_in
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.mixture_source import MixtureSource
from arithjax.tasks.rejection import without
from arithjax.tasks.sampling import ListSource, PoolSource, Source
from arithjax.tasks.streaming import StreamSource
from arithjax.tasks.tokens import Problems, among

# The most of a small part's problems that a mixture holds out.
_MOST_HELD_OUT = 1 / 4


class Split:
    """Which problems a config tests on, and which each of its seeds can train on.

    Attributes:
      source: where training problems come from.
      held_out: the test problems, which all seeds share. Any prefix of them is a fair sample.
      size: how many problems a fixed set has. A mixture's has `data.size` of each trained part.
      is_sealed: whether they cannot be trained on. They can where the user asks for that, with
        `data.split`, or gives both files.
    """

    def __init__(self, task: TokenTask, data: DataConfig) -> None:
        self.task, self.data = task, data
        if data.distribution not in task.distributions:
            raise unknown("data.distribution", data.distribution, task.distributions)
        unpinned, self.size = dataclasses.replace(data, seed=None), data.size
        if isinstance(task, Mixture):
            trained = tuple(task.curriculum.first_steps)
            self.size *= len(trained)
            make: Any = _of_mixture if data.train_file or data.test_file else _shared_mixture
            self.source, self.held_out = make(task, unpinned, trained, task.digest)
        elif data.train_file or data.test_file:
            self.source, self.held_out = _of_files(task, unpinned)
        else:
            self.source, self.held_out = _of_task(task, unpinned, task.digest)
        self.is_sealed = not data.test_file if data.train_file else data.split == "disjoint"

    def fixed_sets(self, seeds: Sequence[int], dtype: Any = np.int32) -> Problems:
        """On the host, with the seed axis first."""
        pinned, sets = self.data.seed, []
        for seed in seeds:
            drawn = self._program(np.int32(seed if pinned is None else pinned), more=len(seeds))
            drawn = jax.device_get(drawn)
            if isinstance(self.source, PoolSource):
                drawn = self.source.candidates.take(drawn)
            sets.append([part.astype(dtype) for part in drawn])
        return Problems(*map(np.stack, zip(*sets, strict=True)))

    def trained_on(self, problems: Problems, seeds: Sequence[int]) -> NDArray[np.bool_]:
        """(seed, problem): whether it is in that seed's fixed set, or can be drawn if there is
        none."""
        return _in_any_spelling(self.task, problems, lambda x: self._trained_on(x, seeds))

    def _trained_on(self, problems: Problems, seeds: Sequence[int]) -> NDArray[np.bool_]:
        possible = self.source.can_draw(problems)
        if self.data.resample != "never" or not possible.any():
            return np.tile(possible, (len(seeds), 1))
        return np.stack([among(problems.prompt, own) for own in self.fixed_sets(seeds).prompt])

    @functools.cached_property
    def _program(self) -> Program:
        """The program that draws a seed's fixed set."""
        return shared(_program, self.source, self.size, traces=[type(self.source)])


def _in_any_spelling(
    task: TokenTask, problems: Problems, holds: Callable[[Problems], NDArray[np.bool_]]
) -> NDArray[np.bool_]:
    """(..., problem): whether it `holds` as it stands, or as another part of a mixture has it."""
    if not isinstance(task, Mixture):
        return holds(problems)
    rows, spelled = task.respellings(problems)
    each = holds(spelled)
    found = np.zeros((*each.shape[:-1], problems.size), bool)
    np.logical_or.at(found.T, rows, each.T)
    return found


def _program(source: Source, size: int) -> Program:
    """A pool's program gives only indices. Compiling in a pool of long problems takes gigabytes."""
    draw = source.fixed_rows if isinstance(source, PoolSource) else source.fixed_set
    return backend.jit(lambda seed: draw(key_for(seed, Purpose.DATA), size))


@functools.lru_cache(maxsize=8)
def _of_task(task: TokenTask, data: DataConfig, digest: str) -> tuple[Source, Problems]:
    """`digest` is part of the key, since equal settings need not give a user's task equal data."""
    own = task.source(data)
    return _streamed(task, data, own, own.held_out), own.held_out


def _of_files(task: TokenTask, data: DataConfig) -> tuple[Source, Problems]:
    """A set that has no file comes from the task."""
    if not data.test_file:
        assert data.train_file
        listed = ListSource(problems_in(data.train_file, task))
        return listed, _beside(listed, task, data)
    tested, held_out = _of_test_file(task, data)
    if data.train_file:
        return ListSource(problems_in(data.train_file, task)), held_out
    source: Source
    if data.split != "disjoint":
        source = task.source(dataclasses.replace(data, held_out=1))
    else:
        own = task.source(dataclasses.replace(data, held_out=0))
        source = without(own, tested, "data.test_file")
    return _streamed(task, data, source, tested), held_out


def _of_test_file(task: TokenTask, data: DataConfig) -> tuple[Problems, Problems]:
    """All of its problems, and those that are used."""
    assert data.test_file
    tested = problems_in(data.test_file, task)
    # Files are often sorted, and any prefix must be a fair sample.
    return tested, tested.take(np.random.RandomState(0).permutation(tested.size)[: data.held_out])


def _of_mixture(
    task: Mixture, data: DataConfig, trained: tuple[str, ...], digest: str
) -> tuple[Source, Problems]:
    """No part trains on any part's test problems, however it spells them."""
    settings = {name: _part_data(x, data, name in trained) for name, x in task.members.items()}
    own = {name: part.source(settings[name]) for name, part in task.members.items()}
    if data.test_file:
        tested, held_out = _of_test_file(task, data)
    else:
        tested = held_out = _test_sets(task, {name: x.held_out for name, x in own.items()})
    sources: dict[str, Source] = {}
    if data.train_file:
        listed, problems = problems_in(data.train_file, task), listed_in(data.train_file, task)
        for name in trained:
            if not (lines := [problem for part, problem in problems if part == name]):
                raise InputError(f"{data.train_file} has no problem of the part {name!r}.")
            sources[name] = ListSource(task.members[name].encode(lines))
        held_out = held_out if data.test_file else _unseen(held_out, ListSource(listed), task, data)
    tested = task.respellings(tested)[1]
    for name in () if data.train_file else trained:
        part, sources[name] = task.members[name], own[name]
        barred = part.encode(list(task.prompts_of_part(name, tested).values()))
        if data.split == "disjoint" and barred.size and own[name].can_draw(barred).any():
            sources[name] = without(own[name], barred, f"The test set of {task.name}")
        sources[name] = _streamed(part, settings[name], sources[name], barred)
    return MixtureSource(task, sources), held_out


_shared_mixture = functools.lru_cache(maxsize=8)(_of_mixture)


def _part_data(part: TokenTask, data: DataConfig, is_trained: bool) -> DataConfig:
    """A part with few problems gives what it has."""
    size, held_out = data.size if is_trained and not data.train_file else 1, data.held_out
    if part.pool_is_whole:
        size, held_out = 1, min(held_out, max(int(_MOST_HELD_OUT * part.problem_count), 1))
    stream = data.stream and part.can_stream(data)
    held_out = 0 if data.test_file else held_out
    return dataclasses.replace(data, size=size, held_out=held_out, stream=stream)


def _test_sets(task: Mixture, offered: dict[str, Problems]) -> Problems:
    """Each part's, less those that count for another part. One from each in turn."""
    sets = []
    for index, (name, own) in enumerate(offered.items()):
        problems = task.from_part(name, Problems(*map(np.asarray, own)))
        if not (kept := task.part_indices(problems) == index).any():
            raise InputError(f"All test problems of the part {name!r} count for another part.")
        sets.append(problems.take(kept))
    turn = np.concatenate([np.arange(problems.size) for problems in sets])
    return Problems(*map(np.concatenate, zip(*sets, strict=True))).take(turn.argsort(kind="stable"))


def _streamed(task: TokenTask, data: DataConfig, pooled: Source, tested: Problems) -> Source:
    if not data.stream:
        return pooled
    return StreamSource(task, pooled, tested if data.split == "disjoint" else tested.take(slice(0)))


def _beside(training: Source, task: TokenTask, data: DataConfig) -> Problems:
    """The task's test problems, less those that `training` has."""
    if data.held_out == MAX_SET_SIZE:
        own = task.encode(task.problem_pool())
    else:
        own = task.source(dataclasses.replace(data, size=1, split="independent")).held_out
    return _unseen(own, training, task, data)


def _unseen(own: Problems, training: Source, task: TokenTask, data: DataConfig) -> Problems:
    if (trained := _in_any_spelling(task, own, training.can_draw)).all():
        raise InputError(f"{data.train_file} leaves no problem to test on: set data.test_file.")
    return own.take(~trained)
