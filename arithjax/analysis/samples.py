"""The problems that an analysis uses, their features, and each seed's vectors for them."""

import copy
import functools
import zlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.errors import InputError, NotEnoughData
from arithjax.models.hooks import is_of_source
from arithjax.run import Run
from arithjax.tasks import Problems
from arithjax.tasks.tokens import MASK

_DEFAULT_DIGIT = 2


def answer_input(run: Run) -> Literal["true", "masked"]:
    """What the papers put in the answer's place, so that all seeds read the same tokens."""
    return "true" if run.config.objective.causal else "masked"


def shuffled_by_content(items: Sequence[Any]) -> list[int]:
    """An order that does not depend on the given one, and of which any prefix is a fair sample."""
    keys = [(zlib.crc32(repr(item).encode()), item) for item in items]
    return sorted(range(len(keys)), key=keys.__getitem__)


class Sample(NamedTuple):
    """Problems, perhaps with a seed axis; and for each seed, a table of their features."""

    problems: Problems
    features: list[pd.DataFrame]


class Samples:
    def __init__(
        self, run: Run, digit: int | None = None, size: int | None = None, mdm_input: str = "masked"
    ) -> None:
        self.run, self.task, self._size = run, run.task, size
        self.answer_input = answer_input(run)
        self.digit = digit or min(_DEFAULT_DIGIT, run.task.format.answer_width)
        self._others_visible = mdm_input == "others_visible" and not run.config.objective.causal
        if self.digit > (width := run.task.format.answer_width):
            raise InputError(f"digit must be between 1 and {width}, not {self.digit}.")

    @functools.cached_property
    def of_own_problems(self) -> "Samples":
        """Without any problems that the user has given."""
        if not self.run._given:
            return self
        own = copy.copy(self.run)
        own._given = None
        return Samples(own, self.digit)

    def most(self, usual: int) -> int | None:
        """How many problems to take: `size`; else all given ones, or `usual` of the run's."""
        return self._size or (None if self.run._given else usual)

    def scored(self, problems: Problems) -> NDArray[np.bool_]:
        """(seed, problem): the run's test problems count only for seeds that never met them."""
        if self.run._given or not self.run.lineage.leaked.any():
            return np.ones((len(self.run.seeds), problems.size), bool)
        return ~self.run.lineage.trained_on(problems)

    def require_sums(self) -> None:
        task = self.task
        if any(task.answer(a, b) != a + b for a, b in task.decode(self.test_problems)):
            raise NotEnoughData(
                f"This is about the carries of a + b, and {task.name} has other answers."
            )

    def digit_at(self, site: str) -> int | None:
        return None if is_of_source(site) else self.digit

    def vectors(
        self, step: int, sample: Sample, site: str, run: Run | None = None
    ) -> list[NDArray[np.float32]]:
        """For each seed, a vector for each row of its features: pooled, or predicting the digit."""
        digit = self.digit_at(site)
        answer: Any = self.answer_input
        if self._others_visible:
            answer = sample.problems.answer.copy()
            flat = answer.reshape(-1, answer.shape[-1])
            index = self.task.format.digit_index(flat, self.digit)
            flat[np.arange(len(flat)), index] = self.task.format.vocabulary[MASK]
        found = (run or self.run).activations(
            sample.problems, site, step, digit=digit, pooled=digit is None, answer_input=answer
        )
        return [x[: len(table)] for x, table in zip(found[site], sample.features, strict=True)]

    def training(self, site: str) -> Sample:
        """Each seed's fixed training set or the user's problems, less those without the digit."""
        return self._training_at_digit if self.digit_at(site) else self._training

    def held_out(self, site: str) -> Sample:
        """The distinct test problems, less those without the digit."""
        return self._held_out_at_digit if self.digit_at(site) else self._held_out

    @functools.cached_property
    def all_test_problems(self) -> Problems:
        """The run's are in a random order already, and a user's are put in one."""
        problems = self.run.held_out
        if not self.run._given:
            return problems
        return problems.take(shuffled_by_content(self.task.decode(problems)))

    @functools.cached_property
    def test_problems(self) -> Problems:
        return self.all_test_problems.take(slice(self._size))

    @functools.cached_property
    def test_features(self) -> pd.DataFrame:
        return self.task.feature_table(self.test_problems)

    @functools.cached_property
    def all_features(self) -> pd.DataFrame:
        """The test problems' features, the digit's too."""
        return self.task.feature_table(self.test_problems, self.digit)

    @functools.cached_property
    def _held_out(self) -> Sample:
        # A problem's copy would be remembered by a probe, and make any two models look alike.
        first = np.sort(np.unique(self.test_problems.prompt, axis=0, return_index=True)[1])
        features = self.all_features.iloc[first]
        return Sample(self.test_problems.take(first), [features] * len(self.run.seeds))

    @functools.cached_property
    def _held_out_at_digit(self) -> Sample:
        problems, (features, *_) = self._held_out
        keep = self._having_digit(problems)
        return Sample(problems.take(keep), [features.iloc[keep]] * len(self.run.seeds))

    @functools.cached_property
    def _training(self) -> Sample:
        sets, seeds = self.run.training_set, len(self.run.seeds)
        if self.run._given:
            everyones = Problems(*(np.repeat(x[None], seeds, axis=0) for x in self.test_problems))
            return Sample(everyones, [self.all_features] * seeds)
        return Sample(
            sets, [self.task.feature_table(sets.take(i), self.digit) for i in range(sets.size)]
        )

    @functools.cached_property
    def _training_at_digit(self) -> Sample:
        sets, tables = self._training
        keep = [self._having_digit(sets.take(index)) for index in range(sets.size)]
        # Sets of one length stack; the repeats that fill them have no row of features.
        filled = np.stack([np.resize(kept, max(map(len, keep))) for kept in keep])
        problems = sets.take((np.arange(sets.size)[:, None], filled))
        return Sample(
            problems, [table.iloc[kept] for table, kept in zip(tables, keep, strict=True)]
        )

    def _having_digit(self, problems: Problems) -> NDArray[np.intp]:
        keep = np.flatnonzero(self.task.format.digit_index(problems.answer, self.digit) >= 0)
        if not len(keep):
            raise NotEnoughData(f"No answer among these problems has {self.digit} digits.")
        return keep
