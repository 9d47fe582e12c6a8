"""The problems that an analysis uses, their features, and each seed's vectors for them."""

import functools
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import backend
from arithjax.errors import InputError, NotEnoughData
from arithjax.models.hooks import is_of_source
from arithjax.randomness import Purpose, key_for
from arithjax.run import Run
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.tokens import MASK, Problems, place_of

T = TypeVar("T")

_MOST_IN_A_BATCH = 4096


def answer_input(run: Run) -> Literal["true", "masked"]:
    """What the papers put in the answer's place, so that all seeds read the same tokens."""
    return "true" if run.config.objective.is_teacher_forced else "masked"


def shuffled_by_content(items: Sequence[Any]) -> list[int]:
    """An order that does not depend on the given one, and of which any prefix is a fair sample."""
    keys = [(zlib.crc32(repr(item).encode()), item) for item in items]
    return sorted(range(len(keys)), key=keys.__getitem__)


class Sample(NamedTuple):
    """Problems, perhaps with a seed axis; and for each seed, a table of their features."""

    problems: Problems
    features: list[pd.DataFrame]


class Samples:
    """A run's test problems, or the given `problems`, at one place of the answer.

    Attributes:
      given: the user's problems as tokens, in their own order; or None.
      place: the digit or slot. `**samples.place.keyword` names it to the run's methods.
      target: the feature that has what stands there.
      subject: the task whose `contrast`, `probed` and the like apply: a mixture's `part`, if one is
        named, and else the run's.
    """

    def __init__(
        self,
        run: Run,
        problems: Any = None,
        *,
        part: str | None = None,
        digit: int | None = None,
        slot: int | None = None,
        size: int | None = None,
        mdm_input: str = "masked",
    ) -> None:
        self.run, self.task, self._size = run, run.task, size
        self.part, self.subject = part, run.task
        if part is not None:
            if not isinstance(run.task, Mixture):
                raise InputError(f"part is for a mixture, and {run.task.name} is none.")
            self.subject = run.task.part(part)
        self.given = None if problems is None else run.with_held_out(problems).held_out
        self.given = self.given and self.given.take(self._of_part(self.given))
        self.place = place_of(digit, slot) or self.subject.default_place
        self.target, self.answer_input = f"answer_{run.task.unit}", answer_input(run)
        self._others_visible = mdm_input == "others_visible" and not run.config.objective.causal
        self._kept: dict[Hashable, Any] = {}
        # Refuses a place that no answer can have.
        self.slots(self.test_problems)

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, kept for the other checkpoints."""
        return self.kept((function, *arguments), lambda: function(self, *arguments))

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """The same, for what `key` alone decides."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    @functools.cached_property
    def of_own_problems(self) -> "Samples":
        """Without any problems that the user has given."""
        return Samples(self.run, part=self.part, **self.place.keyword) if self.given else self

    def most(self, usual: int) -> int | None:
        """How many problems to take: `size`; else all given ones, or `usual` of the run's."""
        return self._size or (None if self.given else usual)

    @property
    def patterns_at_once(self) -> int:
        """How many problems' attention patterns to hold for a seed. They grow with the square of
        the length."""
        return max(self.run.network.layout.most_at_once // 4, 1)

    def scored(self, problems: Problems) -> NDArray[np.bool_]:
        """(seed, problem): the run's test problems count only for seeds that never met them."""
        if self.given or not self.run.lineage.leaked.any():
            return np.ones((len(self.run.seeds), problems.size), bool)
        return ~self.run.lineage.trained_on(problems)

    def slots(self, problems: Problems) -> NDArray[np.int64]:
        """Where the place stands in each answer, or -1."""
        return self.task.slots_of(self.place, problems)

    def answer_tokens(self, problems: Problems) -> NDArray[np.int32]:
        """What stands there."""
        return problems.answer[np.arange(problems.size), self.slots(problems)]

    def as_shown(self, problems: Problems) -> Problems:
        """With `answer_input` in the answer's place, for `Run.apply`."""
        shown = self.run.config.objective.default_input(self.run.network.layout, problems.answer)
        return problems._replace(answer=shown)

    def as_in_training(self, problems: Problems) -> tuple[Problems, NDArray[np.int32]]:
        """The problems whose place training would predict, and what it would show of their
        answers: all of them, or those in which one draw of the forward process masks it."""
        objective, shape = self.run.config.objective, problems.answer.shape
        if objective.causal:
            return problems, self.as_shown(problems).answer
        draw = backend.jit(lambda: objective.masks(key_for(0, Purpose.HELD_OUT), shape).masked)
        masked = np.asarray(draw())
        if not (keep := masked[np.arange(problems.size), self.slots(problems)]).any():
            raise NotEnoughData(f"None of {problems.size} cases masks {self.place}: raise size.")
        shown = np.where(masked, self.task.token_spec.vocabulary[MASK], problems.answer)
        return problems.take(keep), shown[keep]

    def at(self, site: str) -> dict[str, Any]:
        """The place as a keyword; none for an encoder's site, which predicts nothing."""
        return {} if is_of_source(site) else self.place.keyword

    def activations(
        self, problems: Problems, site: str, step: int, run: Run | None = None, **more: Any
    ) -> NDArray[np.float32]:
        """(seed, problem, ...): at the place, or in an encoder pooled. `run` has other weights."""
        how: Any = {"pooled": not self.at(site), "answer_input": self.answer_input} | self.at(site)
        return (run or self.run).activations(problems, site, step, **how | more)[site]

    def vectors(
        self, step: int, sample: Sample, site: str, run: Run | None = None
    ) -> list[NDArray[np.float32]]:
        """For each seed, a vector for each row of its features."""
        answer: Any = self.answer_input
        if self._others_visible:
            answer = sample.problems.answer.copy()
            flat = Problems(*(x.reshape(-1, x.shape[-1]) for x in (sample.problems.prompt, answer)))
            flat.answer[np.arange(flat.size), self.slots(flat)] = self.run.network.layout.blank
        found = self.activations(sample.problems, site, step, run, answer_input=answer)
        return [x[: len(table)] for x, table in zip(found, sample.features, strict=True)]

    def training(self, site: str) -> Sample:
        """Each seed's fixed training set or the user's problems, less those without the place."""
        return self._training_at_place if self.at(site) else self._training

    @functools.cached_property
    def training_batch(self) -> Problems:
        """For `Run.loss`, with a seed axis: each seed's fixed set, or the user's problems."""
        if self.given:
            return Problems(*(x[None] for x in self.test_problems))
        if isinstance(self.subject, Mixture):
            raise InputError("A mixture's loss changes with its weights. Give a part, or problems.")
        sets = self.run.training_set
        keep = [self._of_part(sets.take(index)) for index in range(sets.size)]
        return _stacked(sets, [rows[: self._size or _MOST_IN_A_BATCH] for rows in keep])

    def held_out(self, site: str) -> Sample:
        """The distinct test problems, less those without the place."""
        return self._held_out_at_place if self.at(site) else self._held_out

    @functools.cached_property
    def all_test_problems(self) -> Problems:
        """The run's are in a random order already, and a user's are put in one."""
        if not self.given:
            return self.run.held_out.take(self._of_part(self.run.held_out))
        return self.given.take(shuffled_by_content(self.task.decode(self.given)))

    @functools.cached_property
    def test_problems(self) -> Problems:
        return self.all_test_problems.take(slice(self._size))

    @functools.cached_property
    def test_features(self) -> pd.DataFrame:
        return self.task.feature_table(self.test_problems)

    @functools.cached_property
    def all_features(self) -> pd.DataFrame:
        """The test problems' features, the place's too."""
        return self.features_of(self.test_problems)

    def features_of(self, problems: Problems) -> pd.DataFrame:
        return self.task.feature_table(problems, **self.place.keyword)

    @functools.cached_property
    def _held_out(self) -> Sample:
        # A problem's copy would be remembered by a probe, and make any two models look alike.
        first = np.sort(np.unique(self.test_problems.prompt, axis=0, return_index=True)[1])
        features = self.all_features.iloc[first]
        return Sample(self.test_problems.take(first), [features] * len(self.run.seeds))

    @functools.cached_property
    def _held_out_at_place(self) -> Sample:
        problems, (features, *_) = self._held_out
        keep = self._having_place(problems)
        return Sample(problems.take(keep), [features.iloc[keep]] * len(self.run.seeds))

    @functools.cached_property
    def _training(self) -> Sample:
        seeds = len(self.run.seeds)
        if self.given:
            everyones = Problems(*(np.repeat(x[None], seeds, axis=0) for x in self.test_problems))
            return Sample(everyones, [self.all_features] * seeds)
        sets = self.run.training_set
        keep = [self._of_part(sets.take(index)) for index in range(seeds)]
        tables = [self.features_of(sets.take(rows)) for rows in enumerate(keep)]
        return Sample(_stacked(sets, keep), tables)

    @functools.cached_property
    def _training_at_place(self) -> Sample:
        sets, tables = self._training
        keep = [self._having_place(sets.take((i, slice(len(x))))) for i, x in enumerate(tables)]
        kept_tables = [x.iloc[kept] for x, kept in zip(tables, keep, strict=True)]
        return Sample(_stacked(sets, keep), kept_tables)

    def _of_part(self, problems: Problems) -> NDArray[np.intp]:
        if self.part is None:
            return np.arange(problems.size)
        if not len(
            keep := np.flatnonzero([x.part == self.part for x in self.task.decode(problems)])
        ):
            raise NotEnoughData(f"None of the problems that this needs is of the part {self.part}.")
        return keep

    def _having_place(self, problems: Problems) -> NDArray[np.intp]:
        if not len(keep := np.flatnonzero(self.slots(problems) >= 0)):
            raise NotEnoughData(f"No answer among these problems has {self.place}.")
        return keep


def _stacked(sets: Problems, keep: list[NDArray[np.intp]]) -> Problems:
    """Those rows of each seed's set. The repeats that fill one up have no row of features."""
    filled = np.stack([np.resize(kept, max(map(len, keep))) for kept in keep])
    return sets.take((np.arange(sets.size)[:, None], filled))
