"""The binary operations of the grokking literature, as the three tokens a, b and "="."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

from arithjax.config.fields import bounded
from arithjax.errors import InputError
from arithjax.tasks.base import POOL_LIMIT, Features
from arithjax.tasks.integers.format import Format
from arithjax.tasks.integers.task import Task

_S5 = list(itertools.permutations(range(5)))


def _compose(a: int, b: int, _: int) -> int:
    """The permutation that applies b and then a. They are numbered in lexicographic order."""
    return _S5.index(tuple(_S5[a][index] for index in _S5[b]))


# What stands between a problem's operands in text, and its answer before the modulus is taken.
_OPERATIONS: dict[str, tuple[str, Callable[[int, int, int], int]]] = {
    "addition": ("+", lambda a, b, _: a + b),
    "subtraction": ("-", lambda a, b, _: a - b),
    "multiplication": ("*", lambda a, b, _: a * b),
    "division": ("/", lambda a, b, modulus: a * pow(b, -1, modulus)),
    "sum_of_squares": (",", lambda a, b, _: a**2 + b**2),
    "cubic": (",", lambda a, b, _: a**3 + a * b**2 + b),
    "s5": (",", _compose),
}


class Modular(Task):
    name = "modular"
    zero_padded = True

    if not TYPE_CHECKING:
        # A residue is always one token, so these are no settings here.
        base: ClassVar[int]
        digit_order: ClassVar[str]
        answer_order: ClassVar[None]

    modulus: int = bounded(113, 2, math.isqrt(POOL_LIMIT))
    operation: Literal[
        "addition", "subtraction", "multiplication", "division", "sum_of_squares", "cubic", "s5"
    ] = "addition"

    def __post_init__(self) -> None:
        base = len(_S5) if self.operation == "s5" else self.modulus
        vars(self).update(base=base, symbol=_OPERATIONS[self.operation][0])
        if self.operation == "division" and any(base % n == 0 for n in range(2, base)):
            raise InputError(f"task.operation=division needs a prime task.modulus, not {base}.")

    def operands(self) -> Sequence[range]:
        return [range(self.base), range(self.operation == "division", self.base)]

    def answer(self, a: int, b: int) -> int:
        return _OPERATIONS[self.operation][1](a, b, self.base) % self.base

    def features(self, a: int, b: int) -> Features:
        return {"wraps": int(a + b >= self.base)} if self.operation == "addition" else {}

    @functools.cached_property
    def format(self) -> Format:
        return self._format(1, bare=True)
