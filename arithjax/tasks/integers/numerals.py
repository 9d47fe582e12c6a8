"""Hints for numbers that are written in another order or base than a task expects."""

from collections.abc import Callable, Sequence

from arithjax.errors import InputError
from arithjax.tasks.cells import read_integer

_REORDER = "write the usual order, and set task.{}=lsd_first."


def check_answer(
    text: str, operands: Sequence[str], answer_to: Callable[[Sequence[int]], int | None], base: int
) -> None:
    """`operands` are as they were written, and `answer_to` gives None for those without one."""
    true = answer_to(list(map(read_integer, operands)))
    if read_integer(text) == true:
        return
    hint, numerals = "", [*operands, text]
    if all(map(str.isdecimal, numerals)):
        *backwards, reversed_answer = (int(x[::-1]) for x in numerals)
        *in_base, answer_in_base = (read_in_base(x, base) for x in numerals)
        if reversed_answer == true:
            hint = " It looks reversed: " + _REORDER.format("answer_order")
        elif answer_to(backwards) == reversed_answer:
            hint = " Every number looks reversed: " + _REORDER.format("digit_order")
        elif None not in (*in_base, answer_in_base) and answer_to(in_base) == answer_in_base:  # type: ignore[arg-type]
            hint = as_decimal(base)
    raise InputError(f"The answer is {true}, not {text}.{hint}")


def read_in_base(text: str, base: int) -> int | None:
    """What these digits would stand for in a base below ten, if they can."""
    fits = base < 10 and text.isascii() and text.isdecimal() and int(max(text)) < base
    return int(text, base) if fits else None


def as_decimal(base: int) -> str:
    return (
        f" These look like numerals of base {base}: write decimal numbers, whatever task.base is."
    )
