"""What every task is to the rest of the library: problems, their tokens and their features."""

import functools
import numbers
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax.config.components import Component
from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.sampling import TaskSource
from arithjax.tasks.tokens import Choices, Place, Problem, Problems, TokenSpec, place_of

if TYPE_CHECKING:
    import pandas as pd

Features = Mapping[str, int | str]
# Where a token stands among the others, and its name, such as "a2" for the tens digit of a.
Role = tuple[tuple[float, ...], str]

# Goes before a feature's name wherever that would collide with one of ours.
FEATURE_PREFIX = "task."
POOL_LIMIT = 2**18

_FEATURE_TYPES = (numbers.Real | np.bool_, str)


class TokenTask(Component):
    """The base of `Task` and `SequenceTask`, which users subclass.

    Attributes:
      unit: what an answer is made of.
      accuracy_by: the features by which accuracy is split. By default, all with few values.
      probed: the features that probes look for. By default, all with two values.
      contrast: the two-valued feature whose direction is measured and erased. By default the first.
      contrast_within: a feature within whose groups that direction is taken.
      distributions: the values that `data.distribution` may take.
    """

    kind = "task"
    unit: ClassVar[str]
    accuracy_by: ClassVar[tuple[str, ...]] = ()
    probed: ClassVar[tuple[str, ...]] = ()
    contrast: ClassVar[str | None] = None
    contrast_within: ClassVar[str | None] = None
    distributions: ClassVar[tuple[str, ...]] = ("uniform",)

    # Tokens and text.

    @functools.cached_property
    def token_spec(self) -> TokenSpec:
        raise NotImplementedError

    @property
    def answer_choices(self) -> Choices:
        """For each answer slot, the tokens that can stand there in a correct answer."""
        return (self.token_spec.answer_alphabet,) * self.token_spec.answer_length

    @functools.cached_property
    def digest(self) -> str:
        """Identifies the problems, their answers and how they are spelled. Runs record it."""
        raise NotImplementedError

    def encode(self, problems: Sequence[Problem]) -> Problems:
        raise NotImplementedError

    def decode(self, problems: Problems) -> list[Any]:
        """The inverse of `encode`; with a seed axis, a list for each seed."""
        if np.ndim(problems.prompt) == 3:
            return [self.decode(problems.take(seed)) for seed in range(problems.size)]
        return list(map(self._read_prompt, np.asarray(problems.prompt).tolist()))

    def parse(self, problem: Any) -> Problem:
        """One problem as a user gives it, once it has been checked."""
        raise NotImplementedError

    def parse_all(self, problems: Any) -> list[Problem]:
        """One or several, or a file's."""
        raise NotImplementedError

    def problem_text(self, problem: Problem) -> str:
        raise NotImplementedError

    def answer_text(self, problem: Problem) -> str:
        raise NotImplementedError

    def read_answer(self, tokens: Sequence[int]) -> str | None:
        """The text of a decoded answer; None if no answer is spelled so."""
        raise NotImplementedError

    def read_file(self, file: ProblemFile) -> list[Problem]:
        """Its problems, once they and any answers have been checked."""
        raise NotImplementedError

    def file_text(self, problems: Sequence[Problem], suffix: str) -> str:
        """The file of that ending which `read_file` reads back."""
        raise NotImplementedError

    def position_ids(self, prompt: Array, scheme: str) -> tuple[Array, Array]:
        """For `model.positions` coupled or abacus, in `jax.numpy`: an id for each token of the
        prompts (batch, prompt) and each slot of their answers. They count from 1; symbols are 0,
        and padding is -1. No id may pass `highest_position_id`."""
        raise InputError(f"model.positions={scheme} needs {self.name} to define position_ids().")

    def highest_position_id(self, *, falling: bool) -> int:
        return max(self.token_spec.prompt_length, self.token_spec.answer_length)

    @property
    def first_falling_slot(self) -> int | None:
        """The slot from which an answer's coupled position ids fall, if they do."""
        return None

    def token_roles(self, problems: Problems) -> tuple[list[list[Role]], list[list[Role]]]:
        """For each prompt and each answer, a role for each position. Prompts' stand below 0, and
        answers' above."""
        raise NotImplementedError

    # Sources.

    def problem_pool(self) -> list[Problem]:
        """Distinct problems in a fixed random order: all of them, or a sample."""
        raise NotImplementedError

    @property
    def pool_is_whole(self) -> bool:
        raise NotImplementedError

    def source(self, data: DataConfig) -> TaskSource:
        raise NotImplementedError

    def can_stream(self, data: DataConfig) -> bool:
        """Whether resampling would otherwise go round a pool that lacks many of the problems."""
        return data.resample != "never" and not data.train_file and not self.pool_is_whole

    def fresh_problems(self, seed: bytes, size: int, keep: Callable[[Problem], bool]) -> Problems:
        """Independent draws from all of the problems that `keep` allows, made on the host."""
        raise NotImplementedError

    def is_own_problem(self, problem: Problem) -> bool:
        """Whether `fresh_problems` might give it."""
        raise NotImplementedError

    def shares_problem(self, problem: Problem, other: "TokenTask") -> bool:
        """Whether this task has `other`'s problem too, with the same answer."""
        raise NotImplementedError

    def for_training(self) -> Self:
        """This task, with room only for the lengths that it trains on."""
        return self

    def split_sizes(self, train_fraction: float) -> dict[str, int]:
        """The `data.size` and `data.held_out` that divide all of the task's problems."""
        total = len(self.problem_pool())
        if not self.pool_is_whole:
            raise InputError(
                f"data.train_fraction is for tasks whose problems can all be listed, and "
                f"{self.name} has more than {total:,}. Set data.size and data.held_out."
            )
        # In decimal, since 0.29 * 100 is 28.999999999999996.
        size = int(Decimal(str(train_fraction)) * total)
        if not 0 < size < total:
            raise InputError(
                f"data.train_fraction must leave some of the {total:,} problems for training and "
                f"some for testing, and {train_fraction:g} does not."
            )
        return {"size": size, "held_out": total - size}

    # Places in the answer, and features.

    @property
    def default_place(self) -> Place:
        """Where the analyses look, unless they are told."""
        return Place("slot", 0)

    def slots_of(self, place: Place, answer: NDArray[np.int32]) -> NDArray[np.int64]:
        """Where `place` stands in each answer (problem, slot), or -1 if it has none."""
        spec, slot = self.token_spec, place.number
        if place.kind != "slot":
            raise InputError(f"The answers of {self.name} have no digits: give a slot.")
        if not isinstance(slot, int | np.integer) or not 0 <= slot < spec.answer_length:
            raise InputError(f"slot must be between 0 and {spec.answer_length - 1}, not {slot!r}.")
        return np.where(spec.vocabulary.is_padding(answer[:, slot]), -1, slot)

    def is_unit(self, answer: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which tokens of answers (..., slot) are the answer's own, and not marks or padding."""
        raise NotImplementedError

    def counterfactuals(
        self, problem: Problem, place: Place, generator: random.Random
    ) -> Iterator[Problem]:
        """Problems that differ a little from this one and are as long, whose answers agree with
        its answer before `place` and differ there."""
        raise NotImplementedError

    def baseline_scores(self, problem: Problem) -> dict[str, bool]:
        """Which of the `baselines` answer it rightly."""
        raise NotImplementedError

    def features_at(self, problem: Problem, place: Place | None = None) -> dict[str, Any]:
        """With a `place`, its features too, and what stands there as `answer_UNIT`."""
        row = dict(self._problem_features(problem))
        if place is None:
            return row
        of_place, value = self._place_features(problem, place)
        if shared := row.keys() & of_place.keys():
            raise InputError(
                f"{self.name} has {min(shared)!r} in features() and in {place.kind}_features()."
            )
        row |= of_place
        if (name := f"answer_{self.unit}") in row:
            row[FEATURE_PREFIX + name] = row[name]
        return row | {name: value}

    def feature_table(
        self, problems: Problems, digit: int | None = None, *, slot: int | None = None
    ) -> "pd.DataFrame":
        """A row of features for each problem; with `digit` or `slot`, that place's too."""
        import pandas as pd

        if np.ndim(problems.prompt) == 3:
            raise InputError("These problems have a seed axis: choose one with problems.take(0).")
        rows = [self.features_at(one, place_of(digit, slot)) for one in self.decode(problems)]
        for name in dict.fromkeys(name for row in rows for name in row):
            kinds = {type(row[name]) for row in rows if name in row}
            if not any(all(issubclass(kind, one) for kind in kinds) for one in _FEATURE_TYPES):
                raise InputError(
                    f"The feature {name!r} of {self.name} must be always a number or always text, "
                    f"and is {' or '.join(sorted(kind.__name__ for kind in kinds))}."
                )
        return pd.DataFrame(rows, index=range(problems.size))

    def _read_prompt(self, tokens: list[int]) -> Problem:
        raise NotImplementedError

    def _problem_features(self, problem: Problem) -> Features:
        raise NotImplementedError

    def _place_features(self, problem: Problem, place: Place) -> tuple[Features, int | str]:
        """Those, and what stands at the place."""
        raise NotImplementedError
