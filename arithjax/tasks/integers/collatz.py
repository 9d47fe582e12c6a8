"""One step, or several, of the Collatz map: n / 2 if n is even, and 3n + 1 if it is odd."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from arithjax.config.fields import bounded
from arithjax.errors import InputError
from arithjax.tasks.base import POOL_LIMIT, Features
from arithjax.tasks.integers.digits import digits_of
from arithjax.tasks.integers.format import Operands
from arithjax.tasks.integers.task import Task
from arithjax.tasks.sampling import Distribution

_RESIDUE_CLASSES = 64
_SHORT_CARRY_DEPTH = 2


class Collatz(Task):
    name = "collatz"
    accuracy_by: ClassVar = ("branch", "carry_depth", "output_length")
    probed: ClassVar = ("parity", "mod_4", "mod_8", "mod_16", "bit_2", "bit_3", "bit_4")
    contrast = variable = "parity"
    distributions: ClassVar = (
        "uniform",
        "log_uniform",
        "residue_stratified",
        "carry_stratified",
        "carry_stratified_balanced",
        "short_carry",
    )

    max_n: int = bounded(10_000, 2, 10**30)
    multiplier: int = bounded(3, 1, 1_000_000)
    iterations: int = bounded(1, 1, 100)

    def operands(self) -> Sequence[range]:
        return [range(1, self.max_n + 1)]

    def answer(self, n: int) -> int:
        return self.answer_if(n % 2, 1, n)

    def answer_if(self, parity: int, digit: int, n: int) -> int:
        """`parity` chooses the first step's branch."""
        for _ in range(self.iterations):
            n = self.multiplier * n + 1 if parity else n // 2
            parity = n % 2
        return n

    def carry_depth(self, n: int) -> int:
        """How many digit positions carry out in 3n + 1; -1 for an even n, which is halved."""
        if n % 2 == 0:
            return -1
        carry, depth = 1, 0
        for digit in digits_of(n, self.base):
            carry = (self.multiplier * digit + carry) // self.base
            depth += carry > 0
        return depth

    def features(self, n: int) -> Features:
        """Parity is the paper's probe 1, and `bit_k` its probe k."""
        return {
            "branch": "odd" if n % 2 else "even",
            "parity": n % 2,
            **{f"mod_{2**k}": n % 2**k for k in (2, 3, 4)},
            **{f"bit_{k}": n >> (k - 1) & 1 for k in (2, 3, 4)},
            "carry_depth": self.carry_depth(n),
            "output_length": len(digits_of(self.answer(n), self.base)),
        }

    def distribution(self, name: str, candidates: Sequence[Operands]) -> Distribution:
        numbers = [n for (n,) in candidates]
        if name == "uniform":
            return super().distribution(name, candidates)
        if name == "log_uniform":
            if self.max_n > POOL_LIMIT:
                raise InputError(f"log_uniform needs task.max_n to be at most {POOL_LIMIT:,}.")
            return Distribution(np.log1p(1 / np.array(numbers, float)))
        if name == "residue_stratified":
            return Distribution.stratified(np.array([n % _RESIDUE_CLASSES for n in numbers], int))

        depth = np.array([self.carry_depth(n) for n in numbers], int)
        if name == "short_carry":
            return Distribution.uniform(depth <= _SHORT_CARRY_DEPTH)
        weights = Distribution.stratified(depth + 1).weights
        if name == "carry_stratified_balanced":
            weights[depth < 0] *= weights[depth >= 0].sum()
        return Distribution(weights)
