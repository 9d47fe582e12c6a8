"""Problems that differ from one in the digits of a single place."""

import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from arithjax.tasks.integers.digits import digits_of
from arithjax.tasks.integers.format import Operands

if TYPE_CHECKING:
    from arithjax.tasks.integers.task import Task

_TRIES = 200


def counterfactuals(
    task: "Task", operands: Operands, digit: int, generator: random.Random
) -> Iterator[Operands]:
    base, form = task.base, task.format

    def facts(operands: Operands) -> tuple[Any, int]:
        """What a pair has in common, and the answer's digit."""
        answer = int(task.answer(*operands))
        widths = [len(digits_of(abs(x), base)) for x in (*operands, answer)]
        higher, lower = divmod(abs(answer), base ** (digit - 1))
        # Under teacher forcing, the digits before this one are input too.
        before = higher // base if form.answer_highest_first else lower
        return (task.zero_padded or widths, answer < 0, before), higher % base

    def changed(number: int, place: int) -> int:
        return number + (generator.randrange(base) - number // base**place % base) * base**place

    def candidates() -> Iterator[Operands]:
        for _ in range(_TRIES):
            index = generator.randrange(len(operands))
            width = len(digits_of(operands[index], base))
            place = generator.randrange(form.operand_widths[index] if task.zero_padded else width)
            yield *operands[:index], changed(operands[index], place), *operands[index + 1 :]
        # A carry changes without the digit below it only if both operands do: 7 + 5 to 1 + 1.
        for _ in range(_TRIES if len(operands) > 1 and not form.answer_highest_first else 0):
            place = generator.randrange(digit)
            yield tuple(changed(number, place) for number in operands)

    shared, value = facts(operands)
    for other in filter(task.is_own_problem, candidates()):
        if (theirs := facts(other))[0] == shared and theirs[1] != value:
            yield other
