"""The task interface: a task is written in Python integers, so its answers never overflow."""

import contextlib
import dataclasses
import decimal
import functools
import hashlib
import math
import numbers
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Array

from arithjax.config.components import is_shipped
from arithjax.config.schema import DataConfig, TaskConfig
from arithjax.errors import InputError
from arithjax.tasks.format import Choices, Format, Operands
from arithjax.tasks.numerals import as_decimal, check_answer, read_in_base, read_integer
from arithjax.tasks.places import number_digits
from arithjax.tasks.sampling import Distribution, PoolSource, TaskSource
from arithjax.tasks.tokens import Problems, digits_of

if TYPE_CHECKING:
    import pandas as pd

Features = Mapping[str, int | str]

# Goes before a feature's name wherever that would collide with one of ours.
FEATURE_PREFIX = "task."
_FEATURE_TYPES = (numbers.Real | np.bool_, str)

POOL_LIMIT = 2**18
MAX_WIDTH = 256

# The settings of shipped tasks that decide how long a number can be.
_LENGTH_SETTINGS = ("test_digits", "digits", "max_n", "modulus")


class Task(TaskConfig):
    """An arithmetic task. Subclass it with a `name`, `operands`, `answer` and `features`.

    A subclass is a frozen dataclass: its annotated fields become settings under `task.`.

    Attributes:
      symbol: stands between the operands, and "=" after them.
      zero_padded: whether numbers are filled with zeros to one length.
      accuracy_by: the features by which accuracy is split. By default, all with few values.
      probed: the features that probes look for. By default, all with two values.
      contrast: the two-valued feature whose direction is measured and erased. By default the first.
      contrast_within: a feature within whose groups that direction is taken.
      distributions: the values that `data.distribution` may take.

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

    symbol: ClassVar[str | None] = None
    zero_padded: ClassVar[bool] = False
    accuracy_by: ClassVar[tuple[str, ...]] = ()
    probed: ClassVar[tuple[str, ...]] = ()
    contrast: ClassVar[str | None] = None
    contrast_within: ClassVar[str | None] = None
    distributions: ClassVar[tuple[str, ...]] = ("uniform",)

    def operands(self) -> Sequence[range]:
        """The values that each operand takes."""
        raise InputError(f"The task {self.name!r} must define operands().")

    def answer(self, *operands: Any, **_: Any) -> int:
        raise InputError(f"The task {self.name!r} must define answer().")

    def features(self, *operands: Any, **_: Any) -> Features:
        """Named facts about one problem."""
        return {}

    def digit_features(self, digit: int, *operands: Any, **_: Any) -> Features:
        """Named facts about one answer digit of one problem; digit 1 is the ones digit."""
        return {}

    def baselines(self, *operands: Any, **_: Any) -> Mapping[str, int]:
        """The answers of simple rules, to set a model's accuracy against."""
        return {}

    def position_ids(self, prompt: Array, scheme: str) -> tuple[Array, Array]:
        """For `model.positions` coupled or abacus, in `jax.numpy`: an id for each token of the
        prompts (batch, prompt) and each slot of their answers. Digits count from 1, symbols are 0,
        and padding is -1. No id may pass the longest number's length in tokens."""
        return number_digits(self.format, prompt, by_significance=scheme == "coupled")

    def distribution(self, name: str, candidates: Sequence[Operands]) -> Distribution:
        """The training distribution `name` over the problems that are not held out."""
        return Distribution.uniform(np.ones(len(candidates), bool))

    @functools.cached_property
    def format(self) -> Format:
        answers = self._pool_answers
        return self._format(self._width(max(map(abs, answers))), signed=min(answers) < 0)

    @functools.cached_property
    def digest(self) -> str:
        """Identifies the problems, their answers and how they are spelled. Runs record it."""
        answers = self._digested_answers()
        ranges = [(values[0], values[-1], values.step) for values in self.operands()]
        facts = ranges, self.symbol, bool(self.zero_padded), answers
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @property
    def answer_choices(self) -> Choices:
        """For each answer position, the tokens that can stand there in a correct answer."""
        return (self.format.answer_alphabet,) * self.format.answer_length

    def split_sizes(self, train_fraction: float) -> dict[str, int]:
        """The `data.size` and `data.held_out` that divide all of the task's problems."""
        if count_of(_ranges(self)) > POOL_LIMIT:
            raise InputError(
                f"data.train_fraction is for tasks of at most {POOL_LIMIT:,} problems, and "
                f"{self.name} has more. Set data.size and data.held_out."
            )
        total = len(pool(self))
        # In decimal, since 0.29 * 100 is 28.999999999999996.
        size = int(decimal.Decimal(str(train_fraction)) * total)
        if not 0 < size < total:
            raise InputError(
                f"data.train_fraction must leave some of the {total:,} problems for training and "
                f"some for testing, and {train_fraction:g} does not."
            )
        return {"size": size, "held_out": total - size}

    def can_stream(self, data: DataConfig) -> bool:
        """Whether resampling would otherwise go round a pool that lacks most of the problems."""
        uniform = type(self).distribution is Task.distribution or is_shipped(type(self))
        pooled = type(self).source is Task.source and not data.train_file
        resampled = data.resample != "never" and data.distribution == "uniform"
        return uniform and pooled and resampled and count_of(_ranges(self)) > POOL_LIMIT

    def source(self, data: DataConfig) -> TaskSource:
        problems = pool(self)
        capped = f" A task draws from a pool of at most {POOL_LIMIT:,}." * (
            len(problems) == POOL_LIMIT
        )
        if data.held_out > len(problems):
            raise InputError(
                f"data.held_out is {data.held_out:,}, but {self.name} has only "
                f"{len(problems):,} distinct problems to draw from.{capped}"
            )
        candidates = problems[0 if data.split == "independent" else data.held_out :]
        return PoolSource(
            self.encode(candidates),
            self.distribution(data.distribution, candidates),
            self.encode(problems[: data.held_out]),
            data,
            capped,
        )

    def encode(self, operands: Sequence[Operands]) -> Problems:
        return self.format.encode(operands, self._answers(operands))

    def decode(self, problems: Problems) -> list[Any]:
        """Each problem's operands; with a seed axis, a list of them for each seed."""
        if np.ndim(problems.prompt) == 3:
            return [self.decode(problems.take(seed)) for seed in range(problems.size)]
        return [self.format.read_prompt(row) for row in np.asarray(problems.prompt).tolist()]

    def parse(self, problem: str | int | Iterable[int]) -> Operands:
        """The operands of a problem given as decimal text, a number or a tuple, once checked."""
        widths, separator = self.format.operand_widths, self.symbol or ","
        answer = ""
        if isinstance(problem, str):
            text, _, answer = problem.strip().strip("$").partition("=")
            words = text.split(separator)
        else:
            given = problem if isinstance(problem, Iterable) else [problem]
            # Decimal writes an integer of any length, where `str` has a limit.
            words = [str(decimal.Decimal(n) if type(n) is int else n) for n in given]
        if len(words) != len(widths) or not all(re.fullmatch(r"\s*\d+\s*", w) for w in words):
            example = separator.join(str(values[-1]) for values in self.operands())
            raise InputError(f"Cannot read {problem!r}: write decimal numbers, as in {example!r}.")
        operands = tuple(read_integer(word.strip()) for word in words)
        sizes, written = [*zip(operands, widths, strict=True)], [word.strip() for word in words]
        for number, width in [*sizes, (self._answer_to(operands), self.format.answer_width)]:
            if abs(number) >= self.base**width or (number < 0 and not self.format.signed):
                raise InputError(
                    f"{problem!r} does not fit this model: {number} cannot be written in "
                    f"{width} digits of base {self.base}.{self.how_to_fit(written)}"
                )
        if answer.strip():
            self.check_answer(answer.strip(), written)
        return operands

    def check_answer(self, text: str, written: Sequence[str]) -> None:
        """Refuses a wrong answer to the operands that are `written` so."""

        def answer_to(operands: Sequence[int]) -> int | None:
            with contextlib.suppress(InputError):
                return self._answer_to(tuple(operands))
            return None

        check_answer(text, written, answer_to, self.base)

    def how_to_fit(self, written: Sequence[str]) -> str:
        """The likely remedy for operands that are too large."""
        in_base: Any = tuple(read_in_base(text, self.base) for text in written)
        if None not in in_base and within(self, in_base):
            return as_decimal(self.base)
        named = [field.name for field in dataclasses.fields(self) if field.name in _LENGTH_SETTINGS]
        setting = min(named, key=_LENGTH_SETTINGS.index, default=None)
        return f" That takes a run with a larger task.{setting}." if setting else ""

    def feature_table(self, problems: Problems, digit: int | None = None) -> "pd.DataFrame":
        """A row of features for each problem; with `digit`, that answer digit's features too."""
        import pandas as pd

        if np.ndim(problems.prompt) == 3:
            raise InputError("These problems have a seed axis: choose one with problems.take(0).")
        rows = [self._features_of(operands, digit) for operands in self.decode(problems)]
        for name in dict.fromkeys(name for row in rows for name in row):
            kinds = {type(row[name]) for row in rows if name in row}
            if not any(all(issubclass(kind, one) for kind in kinds) for one in _FEATURE_TYPES):
                raise InputError(
                    f"The feature {name!r} of {self.name} must be always a number or always text, "
                    f"and is {' or '.join(sorted(kind.__name__ for kind in kinds))}."
                )
        return pd.DataFrame(rows, index=range(problems.size))

    def _features_of(self, operands: Operands, digit: int | None) -> dict[str, Any]:
        row = dict(self.features(*operands))
        if digit is None:
            return row
        of_digit = self.digit_features(digit, *operands)
        if shared := row.keys() & of_digit.keys():
            raise InputError(
                f"{self.name} has {min(shared)!r} in features() and in digit_features()."
            )
        row |= of_digit
        if "answer_digit" in row:
            row[f"{FEATURE_PREFIX}answer_digit"] = row["answer_digit"]
        return row | {
            "answer_digit": int(abs(self.answer(*operands))) // self.base ** (digit - 1) % self.base
        }

    def _answer_to(self, operands: Operands) -> int:
        """A problem outside the task's ranges is allowed, if it has an answer."""
        ranges = self.operands()
        try:
            return self._answers([operands])[0]
        except Exception as error:
            if within(self, operands):
                raise
            spans = " and ".join(f"{values[0]} to {values[-1]}" for values in ranges)
            raise InputError(
                f"{self.name} has no answer for {operands} ({error}): its operands are {spans}."
            ) from error

    @functools.cached_property
    def _pool_answers(self) -> list[int]:
        return self._answers([*pool(self), tuple(values[-1] for values in self.operands())])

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


def pool(task: Task) -> list[Operands]:
    """The task's problems in a fixed random order: all of them, or a sample of POOL_LIMIT."""
    return _pool(_ranges(task))


def within(task: Task, operands: Operands) -> bool:
    """Whether these are among the task's own operands."""
    ranges = task.operands()
    return len(ranges) == len(operands) and all(map(range.__contains__, ranges, operands))


def _ranges(task: Task) -> tuple[range, ...]:
    ranges = tuple(task.operands())
    if not ranges or not all(isinstance(r, range) and r and 0 <= r[0] <= r[-1] for r in ranges):
        raise InputError(f"{task.name}.operands() must give rising ranges, from 0 or above.")
    return ranges


def count_of(ranges: Iterable[range]) -> int:
    """`len` of a range overflows past 64 bits."""
    return math.prod((values[-1] - values[0]) // values.step + 1 for values in ranges)


@functools.lru_cache(maxsize=8)
def _pool(ranges: tuple[range, ...]) -> list[Operands]:
    sizes = [count_of([values]) for values in ranges]
    total, generator = math.prod(sizes), random.Random(0)
    if total <= POOL_LIMIT:
        indices = sorted(range(total), key=lambda _: generator.random())
    else:
        chosen: dict[int, None] = {}
        while len(chosen) < POOL_LIMIT:
            chosen[generator.getrandbits(total.bit_length() + 32) % total] = None
        indices = list(chosen)
    columns = []
    for values, size in zip(ranges, sizes, strict=True):
        columns.append([values[index % size] for index in indices])
        indices = [index // size for index in indices]
    return list(zip(*columns, strict=True))
