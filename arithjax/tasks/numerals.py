"""Integers as people and spreadsheets write them."""

import re
from collections.abc import Callable, Sequence

from arithjax.errors import InputError

# No format's numbers are longer in decimal.
LONGEST = 1024
NUMERAL = re.compile(r"(\d[\d.]*(?:[eE][+-]?\d+)?)")

# A spreadsheet marks text by an apostrophe, or as a formula.
_AS_TEXT = re.compile(r"""'(.*)|="(.*)\"""")
_WHOLE = re.compile(r"([+-]?)0*(\d+)([.,]0+)?")
_EXACT_IN_A_FLOAT = 2**53
_REORDER = "write the usual order, and set task.{}=lsd_first."


def read_integer(text: str) -> int:
    """Refuses what could stand for more than one number."""
    if text.isdecimal() and len(text) <= LONGEST:
        return int(text)
    if marked := _AS_TEXT.fullmatch(text):
        text = marked[1] or marked[2] or ""
    shown, whole = repr(text[:40]), _WHOLE.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if re.fullmatch(r"[+-]?[\d.,]+[eE][+-]?\d+", text):
        raise InputError(f"{shown} may have lost digits. Save the column as text.")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,'\s]\d{3})+([.,]0+)?", text):
        raise InputError(f"{shown} may have a thousands separator. Write only its digits.")
    if not whole:
        raise InputError(f"{shown} is not a whole number.")
    if len(whole[2]) > LONGEST:
        raise InputError(f"A number has over {LONGEST:,} digits, which no model takes.")
    if whole[3] and int(whole[2]) >= _EXACT_IN_A_FLOAT:
        raise InputError(f"{shown} was a float, and may have lost digits. Save the column as text.")
    return int(whole[1] + whole[2])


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
