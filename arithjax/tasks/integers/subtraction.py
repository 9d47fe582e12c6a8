"""Subtraction, with a sign on negative answers."""

from collections.abc import Sequence

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features
from arithjax.tasks.integers.task import Task


class Subtraction(Task):
    name = "subtraction"
    symbol = "-"
    zero_padded = True
    contrast = "borrow_in"

    digits: int = bounded(3, 1, 64)

    def operands(self) -> Sequence[range]:
        return [range(self.base**self.digits)] * 2

    def answer(self, a: int, b: int) -> int:
        return a - b

    def features(self, a: int, b: int) -> Features:
        borrows = sum(self._borrow_in(digit, a, b) for digit in range(1, self.digits + 1))
        return {"n_borrow": borrows, "negative": int(a < b)}

    def digit_features(self, digit: int, a: int, b: int) -> Features:
        return {"borrow_in": self._borrow_in(digit, a, b)}

    def _borrow_in(self, digit: int, a: int, b: int) -> int:
        unit = self.base ** (digit - 1)
        return int(max(a, b) % unit < min(a, b) % unit)
