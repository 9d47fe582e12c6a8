"""Multiplication, with numbers of varying length."""

from collections.abc import Sequence

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features, scratchpad_setting
from arithjax.tasks.integers.digits import digits_of
from arithjax.tasks.integers.task import Task


class Multiplication(Task):
    name = "multiplication"
    symbol = "*"

    digits: int = bounded(2, 1, 64)
    use_scratchpad: bool = scratchpad_setting(on=False)

    def operands(self) -> Sequence[range]:
        return [range(self.base**self.digits)] * 2

    def answer(self, a: int, b: int) -> int:
        return a * b

    def scratchpad(self, a: int, b: int) -> list[int | str]:
        """a times each digit of b, all ones first (Deng et al. 2024)."""
        words: list[int | str] = []
        for place in range(self.digits):
            partial = a * (b // self.base**place % self.base)
            words += [partial // self.base**i % self.base for i in range(self.digits + 1)]
            words.append("+" if place < self.digits - 1 else "=")
        return words

    def features(self, a: int, b: int) -> Features:
        return {"output_length": len(digits_of(a * b, self.base)), "odd": a * b % 2}
