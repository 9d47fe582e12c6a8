"""Multiplication, with numbers of varying length."""

from collections.abc import Sequence

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features
from arithjax.tasks.integers.digits import digits_of
from arithjax.tasks.integers.task import Task


class Multiplication(Task):
    name = "multiplication"
    symbol = "*"

    digits: int = bounded(2, 1, 64)

    def operands(self) -> Sequence[range]:
        return [range(self.base**self.digits)] * 2

    def answer(self, a: int, b: int) -> int:
        return a * b

    def features(self, a: int, b: int) -> Features:
        return {"output_length": len(digits_of(a * b, self.base)), "odd": a * b % 2}
