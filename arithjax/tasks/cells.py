"""Whole numbers as people and spreadsheets write them in a file."""

import re

from arithjax.errors import InputError

# No task's numbers are longer in decimal.
LONGEST = 1024
NUMERAL = re.compile(r"(\d[\d.]*(?:[eE][+-]?\d+)?)")

# A spreadsheet marks text by an apostrophe, or as a formula.
_AS_TEXT = re.compile(r"""'(.*)|="(.*)\"""")
_WHOLE = re.compile(r"([+-]?)0*(\d+)([.,]0+)?")
_EXACT_IN_A_FLOAT = 2**53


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
