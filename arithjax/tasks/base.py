"""The task interface: a task is written in Python integers, so its answers never overflow."""

import functools
import math
import numbers
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

import numpy as np
import pandas as pd

from arithjax.config.fields import normalize_name
from arithjax.config.schema import DataConfig, TaskConfig
from arithjax.errors import InputError, unknown
from arithjax.tasks.format import Choices, Format, Operands
from arithjax.tasks.sampling import Distribution, PoolSource, Source
from arithjax.tasks.tokens import Problems, digits_of

Features = Mapping[str, int | str]

POOL_LIMIT = 2**18
MAX_WIDTH = 256

_TASKS: dict[str, type["Task"]] = {}


@dataclass_transform(frozen_default=True)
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
    """

    symbol: ClassVar[str | None] = None
    zero_padded: ClassVar[bool] = False
    accuracy_by: ClassVar[tuple[str, ...]] = ()
    probed: ClassVar[tuple[str, ...]] = ()
    contrast: ClassVar[str | None] = None
    contrast_within: ClassVar[str | None] = None
    distributions: ClassVar[tuple[str, ...]] = ("uniform",)

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
        if "name" not in vars(cls):
            return
        key = normalize_name(cls.name)
        if key in _TASKS and _TASKS[key].__module__.startswith(f"{__package__}."):
            raise InputError(f"The task name {cls.name!r} belongs to a task that arithjax ships.")
        _TASKS[key] = cls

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

    def distribution(self, name: str, candidates: Sequence[Operands]) -> Distribution:
        """The training distribution `name` over the problems that are not held out."""
        return Distribution.uniform(np.ones(len(candidates), bool))

    @functools.cached_property
    def format(self) -> Format:
        answers = self._answers([*pool(self), tuple(values[-1] for values in self.operands())])
        return self._format(self._width(max(map(abs, answers))), signed=min(answers) < 0)

    @property
    def answer_choices(self) -> Choices:
        """For each answer position, the tokens that can stand there in a correct answer."""
        return (self.format.answer_alphabet,) * self.format.answer_length

    def source(self, data: DataConfig) -> Source:
        problems = pool(self)
        if data.held_out > len(problems):
            raise InputError(
                f"data.held_out is {data.held_out:,}, but {self.name} has only "
                f"{len(problems):,} distinct problems to draw from."
            )
        candidates = problems[data.held_out if data.split == "disjoint" else 0 :]
        return PoolSource(
            self.encode(candidates),
            self.distribution(data.distribution, candidates),
            self.encode(problems[: data.held_out]),
            data,
        )

    def encode(self, operands: Sequence[Operands]) -> Problems:
        return self.format.encode(operands, self._answers(operands))

    def decode(self, problems: Problems) -> list[Operands]:
        return [self.format.read_prompt(row) for row in np.asarray(problems.prompt).tolist()]

    def parse(self, problem: str | int | Iterable[int]) -> Operands:
        """The operands of a problem given as decimal text, a number or a tuple, once checked."""
        widths, separator = self.format.operand_widths, self.symbol or ","
        if isinstance(problem, str):
            words = problem.strip().removesuffix("=").split(separator)
        else:
            words = [str(n) for n in (problem if isinstance(problem, Iterable) else [problem])]
        if len(words) != len(widths) or not all(re.fullmatch(r"\s*\d+\s*", w) for w in words):
            example = separator.join(str(values[-1]) for values in self.operands())
            raise InputError(f"Cannot read {problem!r}: write decimal numbers, as in {example!r}.")
        operands = tuple(map(int, words))
        sizes = [*zip(operands, widths, strict=True)]
        for number, width in [*sizes, (self.answer(*operands), self.format.answer_width)]:
            if abs(number) >= self.base**width or (number < 0 and not self.format.signed):
                raise InputError(
                    f"{problem!r} does not fit this model: {number} cannot be written in "
                    f"{width} digits of base {self.base}."
                )
        return operands

    def feature_table(self, problems: Problems, digit: int | None = None) -> pd.DataFrame:
        """A row of features for each problem; with `digit`, that answer digit's features too."""
        rows = []
        for operands in self.decode(problems):
            row = dict(self.features(*operands))
            if digit is not None:
                row |= self.digit_features(digit, *operands)
                row["answer_digit"] = abs(self.answer(*operands)) // self.base ** (digit - 1)
                row["answer_digit"] = int(row["answer_digit"]) % self.base
            rows.append(row)
        return pd.DataFrame(rows, index=range(problems.size))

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

    def _format(self, answer_width: int, *, signed: bool = False) -> Format:
        widths = tuple(self._width(values[-1]) for values in self.operands())
        highest_first = self.digit_order == "msd_first"
        return Format(
            self.base, highest_first, self.symbol, widths, answer_width, self.zero_padded, signed
        )


def task_types() -> Mapping[str, type[Task]]:
    """Every task that has been imported, by name."""
    return _TASKS


def find_task(name: str) -> type[Task]:
    if normalize_name(name) not in _TASKS:
        raise InputError(
            f"{unknown('task.name', name, _TASKS)} If it is your own task, import the file that "
            "defines it first, or pass --task=FILE."
        )
    return _TASKS[normalize_name(name)]


@functools.lru_cache(maxsize=8)
def pool(task: Task) -> list[Operands]:
    """The task's problems in a fixed random order: all of them, or a sample of POOL_LIMIT."""
    ranges = list(task.operands())
    if not ranges or not all(isinstance(r, range) and r and 0 <= r[0] <= r[-1] for r in ranges):
        raise InputError(f"{task.name}.operands() must give rising ranges, from 0 or above.")
    sizes = [(values[-1] - values[0]) // values.step + 1 for values in ranges]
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
