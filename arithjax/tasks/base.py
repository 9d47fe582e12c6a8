"""What every task is to the rest of the library: problems, their tokens and their features."""

import contextlib
import dataclasses
import enum
import functools
import math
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
from arithjax.tasks import spelling
from arithjax.tasks.digesting import digest_of_repr
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.sampling import TaskSource
from arithjax.tasks.scratchpads import Scratchpads
from arithjax.tasks.spelling import Words
from arithjax.tasks.tokens import (
    ANSWER,
    EOS,
    PAD,
    RESERVED,
    Choices,
    Place,
    Problem,
    Problems,
    TokenSpec,
    place_of,
)

if TYPE_CHECKING:
    import pandas as pd

Features = Mapping[str, int | str]
# Where a token stands among the others, and its name, such as "a2" for the tens digit of a.
Role = tuple[tuple[float, ...], str]

# Goes before a feature's name wherever that would collide with one of ours.
FEATURE_PREFIX = "task."
POOL_LIMIT = 2**18

_FEATURE_TYPES = (numbers.Real | np.bool_, str)


class Likelihood(enum.IntEnum):
    SURE, POSSIBLE, NEVER = range(3)


def scratchpad_setting(*, on: bool) -> bool:
    """Where it is off by default, run.json leaves it out."""
    return dataclasses.field(default=on, kw_only=True, metadata={"implied": not on})


class TokenTask(Component):
    """The base of `Task`, `SequenceTask` and `Mixture`, which users subclass. What is called plain
    here is as it would be without a scratchpad.

    Attributes:
      use_scratchpad: a setting. It is on in a subclass that defines `scratchpad`.
      unit: what an answer is made of.
      accuracy_by: the features by which accuracy is split. By default, all with few values.
      probed: the features that probes look for. By default, all with two values.
      contrast: the two-valued feature whose direction is measured and erased. By default the first.
      contrast_within: a feature within whose groups that direction is taken.
      variable: the feature that `interchange` looks for, if the task defines `answer_if`.
      distributions: the values that `data.distribution` may take.
    """

    kind = "task"
    unit: ClassVar[str]
    accuracy_by: ClassVar[tuple[str, ...]] = ()
    probed: ClassVar[tuple[str, ...]] = ()
    contrast: ClassVar[str | None] = None
    contrast_within: ClassVar[str | None] = None
    variable: ClassVar[str | None] = None
    distributions: ClassVar[tuple[str, ...]] = ("uniform",)

    use_scratchpad: bool = scratchpad_setting(on=False)

    def __init_subclass__(cls) -> None:
        bases = [base for base in cls.__bases__ if issubclass(base, TokenTask)]
        own, *inherited = (getattr(x, "scratchpad", None) for x in (cls, *bases))
        is_new = own not in inherited and TokenTask not in bases
        # Without an annotation, a subclass's `use_scratchpad = False` would be no default.
        if is_new or "use_scratchpad" in vars(cls):
            if isinstance(on := vars(cls).get("use_scratchpad", True), bool):
                cls.use_scratchpad = scratchpad_setting(on=on)
            cls.__annotations__ = cls.__annotations__ | {"use_scratchpad": bool}
        super().__init_subclass__()

    # Tokens and text.

    @functools.cached_property
    def plain_spec(self) -> TokenSpec:
        raise NotImplementedError

    @functools.cached_property
    def token_spec(self) -> TokenSpec:
        return self._scratchpads.spec if self.use_scratchpad else self.plain_spec

    @property
    def answer_choices(self) -> Choices:
        """For each answer slot, the tokens that can stand there in a correct answer."""
        return (self.token_spec.answer_alphabet,) * self.token_spec.answer_length

    @functools.cached_property
    def digest(self) -> str:
        """Identifies the problems, their answers and how they are spelled. Runs record it."""
        facts = self._digested()
        if self.use_scratchpad:
            facts = facts, self._measured_scratchpads
        return digest_of_repr(facts)

    def encode(self, problems: Sequence[Problem]) -> Problems:
        return self.with_scratchpads(self.encode_plain(problems), problems)

    def with_scratchpads(self, plain: Problems, problems: Sequence[Problem]) -> Problems:
        if not self.use_scratchpad:
            return plain
        return self._scratchpads.joined(plain, list(map(self.scratchpad_words, problems)))

    def encode_plain(self, problems: Sequence[Problem]) -> Problems:
        raise NotImplementedError

    def scratchpad_words(self, problem: Problem) -> Words:
        try:
            return self._scratchpad_words(problem)
        except InputError:
            raise
        except Exception as error:
            text = self.problem_text(problem)[:80]
            raise InputError(f"{self.name} has no scratchpad for {text!r} ({error}).") from error

    def has_room_for_scratchpad(self, problem: Problem) -> bool:
        return not self.use_scratchpad or self._scratchpads.holds(self.scratchpad_words(problem))

    def decode(self, problems: Problems) -> list[Any]:
        """The inverse of `encode`; with a seed axis, a list for each seed."""
        if np.ndim(problems.prompt) == 3:
            return [self.decode(problems.take(seed)) for seed in range(problems.size)]
        return list(map(self._read_prompt, np.asarray(problems.prompt).tolist()))

    def parse(self, problem: Any) -> Problem:
        """One problem as a user gives it, once it has been checked."""
        raise NotImplementedError

    def parse_all(self, problems: Any) -> list[Problem]:
        """One or several."""
        return [self.parse(x) for x in ([problems] if self.is_one_problem(problems) else problems)]

    def is_one_problem(self, given: Any) -> bool:
        raise NotImplementedError

    def can_spell(self, problem: Problem) -> bool:
        """Whether it has an answer, and the model has room for it."""
        with contextlib.suppress(InputError):
            return self.has_room_for_scratchpad(self.parse(problem))
        return False

    def problem_text(self, problem: Problem) -> str:
        raise NotImplementedError

    def answer_text(self, problem: Problem) -> str:
        raise NotImplementedError

    def read_answers(self, problems: Problems, decoded: NDArray) -> NDArray[np.str_]:
        """The text of decoded answers (..., problem, slot); "?" where none is spelled so."""
        return self.read_plain(spelling.plain_answers(decoded, self.token_spec, self.plain_spec))

    def read_plain(self, answers: NDArray) -> NDArray[np.str_]:
        rows = answers.reshape(-1, answers.shape[-1])
        distinct, inverse = np.unique(rows, axis=0, return_inverse=True)
        read = map(self._read_answer, distinct.tolist())
        texts = np.array(["?" if text is None else text for text in read], str)
        return texts[inverse].reshape(answers.shape[:-1])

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
        spec = self.token_spec
        prompts, answers = self.plain_roles(problems._replace(answer=spec.graded(problems.answer)))
        if not spec.scratchpad_length:
            return prompts, answers
        notes: list[Role] = [((0, 1, i), f"t{i}") for i in range(spec.scratchpad_length)]
        idle: list[Role] = [((9, i), "") for i in range(spec.scratchpad_length)]
        mark: list[Role] = [((0, 2), ANSWER)] if spec.scratchpads_end else []
        starts = spec.graded_start(problems.answer).tolist()
        return prompts, [
            [*notes[: start - len(mark)], *mark, *own, *idle[start:]]
            for start, own in zip(starts, answers, strict=True)
        ]

    def plain_roles(self, problems: Problems) -> tuple[list[list[Role]], list[list[Role]]]:
        """`token_roles`, given only the answers' graded parts."""
        raise NotImplementedError

    # Sources.

    def problem_pool(self) -> list[Problem]:
        """Distinct problems in a fixed random order: all of them, or a sample."""
        raise NotImplementedError

    @property
    def pool_is_whole(self) -> bool:
        raise NotImplementedError

    @property
    def problem_count(self) -> int:
        """How many distinct problems it is known to have."""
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

    def claim(self, problem: Problem) -> tuple[Likelihood, float]:
        """Whether training draws such problems, and the logarithm of how many it has. Of a
        mixture's parts, that with the lowest claim has the problem."""
        likelihood = Likelihood.SURE if self.is_own_problem(problem) else Likelihood.NEVER
        return likelihood, math.log(self.problem_count)

    def in_own_terms(self, problem: Problem) -> tuple["TokenTask", Problem]:
        """The task that a problem is from, which in a mixture is a part; and the problem there."""
        return self, problem

    def counterparts(self, problem: Problem, other: "TokenTask") -> list[Problem]:
        """This task's problems that are `other`'s `problem`, with the same answer."""
        source, own = other.in_own_terms(problem)
        return [own] if self._shares(own, source) and self.has_room_for_scratchpad(own) else []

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

    def slots_of(self, place: Place, problems: Problems) -> NDArray[np.int64]:
        """Where `place` stands in each answer (problem, slot), or -1 if it has none."""
        slots = self.graded_slots(place, problems)
        return np.where(slots < 0, -1, slots + self.token_spec.graded_start(problems.answer))

    def graded_slots(self, place: Place, problems: Problems) -> NDArray[np.int64]:
        """The same, counted from the end of the scratchpad."""
        spec, slot = self.token_spec, place.number
        if place.kind != "slot":
            raise InputError(f"The answers of {self.name} have no digits: give a slot.")
        if not isinstance(slot, int | np.integer) or not 0 <= slot < spec.graded_length:
            raise InputError(f"slot must be between 0 and {spec.graded_length - 1}, not {slot!r}.")
        return np.where(spec.vocabulary.is_padding(spec.graded(problems.answer)[:, slot]), -1, slot)

    def is_unit(self, graded: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which tokens of graded answers (..., slot) are their own, and not marks or padding."""
        return ~np.isin(self.token_spec.vocabulary.names, RESERVED)[graded]

    def counterfactuals(
        self, problem: Problem, place: Place, generator: random.Random
    ) -> Iterator[Problem]:
        """Problems that differ a little from this one and are as long, whose answers agree with
        its answer before `place` and differ there."""
        raise NotImplementedError

    def tokens_if(self, value: Any, problem: Problem, place: Place) -> NDArray[np.int32] | None:
        """The answer's tokens if `variable` had that value, after the problem's own scratchpad.
        None if there is no room for them."""
        part, own = self.in_own_terms(problem)
        if (plain := part.plain_tokens_if(value, own, place)) is None:
            return None
        spec, answer = self.token_spec, np.array(self.encode([problem]).answer[0])
        words = [part.plain_spec.vocabulary.names[token] for token in plain]
        words = [word for word in words if word != PAD]
        words += [EOS] if spec.answers_end and EOS not in words else []
        start = int(spec.graded_start(answer))
        words += [PAD] * (len(answer) - start - len(words))
        answer[start:] = [spec.vocabulary[word] for word in words]
        return answer

    def plain_tokens_if(self, value: Any, problem: Problem, place: Place) -> NDArray | None:
        raise NotImplementedError

    def baseline_scores(self, problem: Problem) -> dict[str, bool]:
        """Which of the `baselines` answer it rightly."""
        raise NotImplementedError

    def features_at(self, problem: Problem, place: Place | None = None) -> dict[str, Any]:
        """With a `place`, its features too, and what stands there as `answer_UNIT`."""
        row = dict(self.problem_features(problem))
        if place is None:
            return row
        of_place, value = self.place_features(problem, place)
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

    def problem_features(self, problem: Problem) -> Features:
        raise NotImplementedError

    def place_features(self, problem: Problem, place: Place) -> tuple[Features, int | str]:
        """Those, and what stands at the place."""
        raise NotImplementedError

    def _scratchpad_words(self, problem: Problem) -> Words:
        raise NotImplementedError

    def _digested(self) -> Any:
        raise NotImplementedError

    def _read_prompt(self, tokens: list[int]) -> Problem:
        raise NotImplementedError

    def _read_answer(self, tokens: Sequence[int]) -> str | None:
        raise NotImplementedError

    def _shares(self, problem: Problem, other: "TokenTask") -> bool:
        raise NotImplementedError

    def _measured_problems(self) -> Sequence[Problem]:
        """Those that decide how much room scratchpads get."""
        return self.problem_pool()

    @functools.cached_property
    def _measured_scratchpads(self) -> list[Words]:
        return list(map(self.scratchpad_words, self._measured_problems()))

    @functools.cached_property
    def _scratchpads(self) -> Scratchpads:
        return Scratchpads(self.name, self.plain_spec, self._measured_scratchpads)


def roles_by_index(spec: TokenSpec, size: int) -> tuple[list[list[Role]], list[list[Role]]]:
    prompt: list[Role] = [((-1, i), f"p{i}") for i in range(spec.prompt_length)]
    answer: list[Role] = [((1, i), f"s{i}") for i in range(spec.graded_length)]
    return [prompt] * size, [answer] * size
