"""The greatest common divisor, in the Collatz task's vocabulary: digits(a) <bos> digits(b)."""

import math
from collections.abc import Mapping, Sequence

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features
from arithjax.tasks.integers.task import Task


class Gcd(Task):
    name = "gcd"

    max_n: int = bounded(1000, 2, 10**30)

    def operands(self) -> Sequence[range]:
        return [range(1, self.max_n + 1)] * 2

    def answer(self, a: int, b: int) -> int:
        return math.gcd(a, b)

    def features(self, a: int, b: int) -> Features:
        divisor = math.gcd(a, b)
        return {"kind": "coprime" if divisor == 1 else "shared", "both_even": 1 - divisor % 2}

    def baselines(self, a: int, b: int) -> Mapping[str, int]:
        return {"always_one": 1}
