"""Addition modulo a number. With `base` equal to the modulus, each residue is one token."""

from collections.abc import Sequence

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features
from arithjax.tasks.integers.task import Task


class ModularAddition(Task):
    name = "modular_addition"
    symbol = "+"
    zero_padded = True

    modulus: int = bounded(113, 2, 10**30)

    def operands(self) -> Sequence[range]:
        return [range(self.modulus)] * 2

    def answer(self, a: int, b: int) -> int:
        return (a + b) % self.modulus

    def features(self, a: int, b: int) -> Features:
        return {"wraps": int(a + b >= self.modulus)}
