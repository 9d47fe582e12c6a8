"""Integer tasks. They are written in Python integers, so that their answers never overflow."""

import functools
import itertools
import numbers
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax.config.components import is_shipped
from arithjax.config.fields import bounded, implied
from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.tasks.base import POOL_LIMIT, Features, Role, TokenTask
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.integers import neighbours, ranges, reading, roles
from arithjax.tasks.integers.digits import digits_of
from arithjax.tasks.integers.format import Format, Operands
from arithjax.tasks.integers.places import number_digits
from arithjax.tasks.sampling import Distribution, PoolSource, TaskSource, require_held_out
from arithjax.tasks.spelling import Words, words_of
from arithjax.tasks.tokens import Place, Problems, TokenSpec

MAX_WIDTH = 256

_DEFAULT_DIGIT = 2


class Task(TokenTask):
    """An arithmetic task. Subclass it with a `name`, `operands`, `answer` and `features`.

    A subclass is a frozen dataclass: its annotated fields become settings under `task.`.

    Attributes:
      symbol: stands between the operands, and "=" after them.
      zero_padded: whether numbers are filled with zeros to one length.

    Example:
      >>> class Maximum(arithjax.Task):
      ...     name = "maximum"
      ...     def operands(self):
      ...         return [range(100), range(100)]
      ...     def answer(self, a, b):
      ...         return max(a, b)
      >>> Maximum().decode(Maximum().encode([(12, 7)]))
      [(12, 7)]
    """

    unit = "digit"
    symbol: ClassVar[str | None] = None
    zero_padded: ClassVar[bool] = False

    base: int = bounded(10, 2, 1024)
    digit_order: Literal["msd_first", "lsd_first"] = "msd_first"
    answer_order: Literal["msd_first", "lsd_first"] | None = implied(None)

    def operands(self) -> Sequence[range]:
        """The values that each operand takes."""
        raise InputError(f"The task {self.name!r} must define operands().")

    def answer(self, *operands: Any, **_: Any) -> int:
        raise InputError(f"The task {self.name!r} must define answer().")

    def scratchpad(self, *operands: Any, **_: Any) -> Iterable[Any]:
        """Tokens before the answer, or their text. Numbers are spelled as the answer is."""
        raise InputError(f"task.use_scratchpad needs {self.name} to define scratchpad().")

    def features(self, *operands: Any, **_: Any) -> Features:
        """Named facts about one problem."""
        return {}

    def digit_features(self, digit: int, *operands: Any, **_: Any) -> Features:
        """Named facts about one answer digit of one problem; digit 1 is the ones digit."""
        return {}

    def baselines(self, *operands: Any, **_: Any) -> Mapping[str, int]:
        """The answers of simple rules, to set a model's accuracy against."""
        return {}

    def answer_if(self, value: Any, digit: int, *operands: Any, **_: Any) -> int:
        """The answer if the feature `variable` had that value: at `digit`, if it is a digit's."""
        raise InputError(f"The task {self.name!r} names a variable, and must define answer_if().")

    def position_ids(self, prompt: Array, scheme: str) -> tuple[Array, Array]:
        """By default each digit's place. No id may pass the longest number's length in tokens."""
        if self.use_scratchpad:
            return super().position_ids(prompt, scheme)
        return number_digits(self.format, prompt, by_significance=scheme == "coupled")

    def distribution(self, name: str, candidates: Sequence[Operands]) -> Distribution:
        """The training distribution `name` over the problems that are not held out."""
        return Distribution.uniform(np.ones(len(candidates), bool))

    @functools.cached_property
    def format(self) -> Format:
        answers = self._pool_answers
        return self._format(self._width(max(map(abs, answers))), signed=min(answers) < 0)

    @functools.cached_property
    def plain_spec(self) -> TokenSpec:
        return self.format.token_spec

    def encode_plain(self, problems: Sequence[Operands]) -> Problems:
        return self.format.encode(problems, self._answers(problems))

    def _scratchpad_words(self, problem: Operands) -> Words:
        spell = functools.partial(_spelled, self.base, self.format.answer_highest_first)
        words = " ".join(words_of(self.scratchpad(*problem))).split()
        return tuple(itertools.chain.from_iterable(map(spell, words)))

    def parse(self, problem: str | int | Iterable[int]) -> Operands:
        """The operands of a problem given as decimal text, a number or a tuple, once checked."""
        return reading.parse(self, problem)

    def is_one_problem(self, given: Any) -> bool:
        # (12, 30) is one problem, unless the task has one operand.
        if isinstance(given, tuple) and len(self.operands()) > 1:
            return bool(given) and all(isinstance(x, numbers.Number) for x in given)
        return isinstance(given, str | numbers.Number)

    def problem_text(self, problem: Operands) -> str:
        return (self.symbol or ",").join(map(str, problem))

    def answer_text(self, problem: Operands) -> str:
        return str(int(self.answer(*problem)))

    def read_file(self, file: ProblemFile) -> list[Operands]:
        return reading.read_file(self, file)

    def file_text(self, problems: Sequence[Operands], suffix: str) -> str:
        return reading.file_text(self, problems, suffix)

    def highest_position_id(self, *, falling: bool) -> int:
        form = self.format
        return max(*form.operand_widths, form.answer_length, form.answer_width + falling)

    @property
    def first_falling_slot(self) -> int | None:
        form = self.format
        return form.sign_slots if form.answer_highest_first and not form.bare else None

    def plain_roles(self, problems: Problems) -> tuple[list[list[Role]], list[list[Role]]]:
        return roles.of_problems(self.format, self.token_spec.vocabulary, problems)

    def problem_pool(self) -> list[Operands]:
        return ranges.pool(self._ranges())

    @property
    def pool_is_whole(self) -> bool:
        return self.problem_count <= POOL_LIMIT

    @functools.cached_property
    def problem_count(self) -> int:
        return ranges.count_of(self._ranges())

    def source(self, data: DataConfig) -> TaskSource:
        pool = self.problem_pool()
        note = "" if self.pool_is_whole else f" A task draws from a pool of at most {POOL_LIMIT:,}."
        require_held_out(data, len(pool), self.name, note)
        candidates = pool[0 if data.split == "independent" else data.held_out :]
        distribution = self.distribution(data.distribution, candidates)
        held_out = self.encode(pool[: data.held_out])
        return PoolSource(self.encode(candidates), distribution, held_out, data, note)

    def can_stream(self, data: DataConfig) -> bool:
        uniform = type(self).distribution is Task.distribution or is_shipped(type(self))
        pooled = type(self).source is Task.source and data.distribution == "uniform"
        return uniform and pooled and super().can_stream(data)

    def fresh_problems(self, seed: bytes, size: int, keep: Callable[[Operands], bool]) -> Problems:
        problems, answers = list[Operands](), list[int]()
        draws = filter(keep, ranges.draws(self._ranges(), random.Random(seed)))
        while len(problems) < size:
            answer = int(self.answer(*(operands := next(draws))))
            # The format was measured on the pool, and a rare answer may not fit it.
            if self.format.holds(answer) and self.has_room_for_scratchpad(operands):
                problems.append(operands)
                answers.append(answer)
        return self.with_scratchpads(self.format.encode(problems, answers), problems)

    def is_own_problem(self, problem: Operands) -> bool:
        allowed = self.operands()
        return len(allowed) == len(problem) and all(map(range.__contains__, allowed, problem))

    def _shares(self, problem: Operands, other: TokenTask) -> bool:
        return (
            isinstance(other, Task)
            and other.symbol == self.symbol
            and self.is_own_problem(problem)
            and self.answer(*problem) == (answer := other.answer(*problem))
            and self.format.holds(answer)
        )

    @property
    def default_place(self) -> Place:
        return Place("digit", min(_DEFAULT_DIGIT, self.format.answer_width))

    def graded_slots(self, place: Place, problems: Problems) -> NDArray[np.int64]:
        if place.kind == "slot":
            return super().graded_slots(place, problems)
        digit, width = place.number, self.format.answer_width
        if not isinstance(digit, int | np.integer) or not 1 <= digit <= width:
            raise InputError(f"digit must be between 1 and {width}, not {digit!r}.")
        return self.format.digit_index(self.token_spec.graded(problems.answer), digit)

    def is_unit(self, graded: NDArray[np.int32]) -> NDArray[np.bool_]:
        return self.format.is_digit(graded)

    def counterfactuals(
        self, problem: Operands, place: Place, generator: random.Random
    ) -> Iterator[Operands]:
        digit = self._digit_at(problem, place)
        return neighbours.counterfactuals(self, problem, digit, generator) if digit else iter(())

    def plain_tokens_if(self, value: Any, problem: Operands, place: Place) -> NDArray | None:
        if (digit := self._digit_at(problem, place)) is None:
            return None
        answer = int(self.answer_if(value, digit, *problem))
        if not self.format.holds(answer):
            return None
        return self.format.encode([problem], [answer]).answer[0]

    def baseline_scores(self, problem: Operands) -> dict[str, bool]:
        return {name: x == self.answer(*problem) for name, x in self.baselines(*problem).items()}

    def _read_prompt(self, tokens: list[int]) -> Operands:
        return self.format.read_prompt(tokens)

    def _read_answer(self, tokens: Sequence[int]) -> str | None:
        number = self.format.read_answer(tokens)
        return None if number is None else str(number)

    def _digested(self) -> Any:
        spans = [(values[0], values[-1], values.step) for values in self.operands()]
        return spans, self.symbol, bool(self.zero_padded), self._digested_answers()

    def _measured_problems(self) -> Sequence[Operands]:
        return [*self.problem_pool(), tuple(x[-1] for x in self.operands())]

    def problem_features(self, problem: Operands) -> Features:
        return self.features(*problem)

    def place_features(self, problem: Operands, place: Place) -> tuple[Features, int]:
        if (digit := self._digit_at(problem, place)) is None:
            return {}, int(self.token_spec.graded(self.encode([problem]).answer)[0, place.number])
        value = int(abs(self.answer(*problem))) // self.base ** (digit - 1) % self.base
        return self.digit_features(digit, *problem), value

    def _digit_at(self, problem: Operands, place: Place) -> int | None:
        """None if a sign, a mark or padding stands there."""
        if place.kind == "digit":
            return place.number
        slots = np.flatnonzero(self.is_unit(self.encode_plain([problem]).answer[0])).tolist()
        lowest_first = slots[::-1] if self.format.answer_highest_first else slots
        return lowest_first.index(place.number) + 1 if place.number in slots else None

    def _ranges(self) -> tuple[range, ...]:
        found = tuple(self.operands())
        if not found or not all(isinstance(r, range) and r and 0 <= r[0] <= r[-1] for r in found):
            raise InputError(f"{self.name}.operands() must give rising ranges, from 0 or above.")
        return found

    @functools.cached_property
    def _pool_answers(self) -> list[int]:
        return self._answers(Task._measured_problems(self))

    def _digested_answers(self) -> list[int]:
        return self._pool_answers

    def _answers(self, operands: Sequence[Operands]) -> list[int]:
        answers = [self.answer(*row) for row in operands]
        for kind in set(map(type, answers)):
            if not issubclass(kind, numbers.Integral):
                raise InputError(f"{self.name}.answer() must give an int, not a {kind.__name__}.")
        return list(map(int, answers))

    def _width(self, number: int) -> int:
        if number >= self.base**MAX_WIDTH:
            raise InputError(f"This task's numbers pass {MAX_WIDTH} digits: narrow its range.")
        return len(digits_of(number, self.base))

    def _format(self, answer_width: int, *, signed: bool = False, **kind: bool) -> Format:
        widths = tuple(self._width(values[-1]) for values in self.operands())
        operands, answer = (
            order == "msd_first"
            for order in (self.digit_order, self.answer_order or self.digit_order)
        )
        return Format(
            self.base,
            operands,
            answer,
            self.symbol,
            widths,
            answer_width,
            self.zero_padded,
            signed,
            **kind,
        )


@functools.lru_cache(maxsize=2**16)
def _spelled(base: int, highest_first: bool, word: str) -> Words:
    """A scratchpad's word as tokens. A decimal numeral's leading zeros stay."""
    if not (number := re.fullmatch(r"(-?)(0*)([0-9]+)", word)):
        return (word,)
    digits = [*map(str, digits_of(int(number[3]), base)), *number[2]]
    return (*number[1], *(digits[::-1] if highest_first else digits))
