"""The spelling of integers of any size as digits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Marks the unused cells of a row of tokens while it is put together.
GAP = -1


def digits_of(number: int, base: int) -> list[int]:
    """The digits of a non-negative integer, lowest first. Zero has one digit."""
    digits = [number % base]
    while number := number // base:
        digits.append(number % base)
    return digits


def number_from(digits: Sequence[int], base: int) -> int:
    """The inverse of `digits_of`."""
    number = 0
    for digit in reversed(digits):
        number = number * base + int(digit)
    return number


def spell(numbers: Sequence[int], base: int, width: int, *, zero_padded: bool) -> NDArray[np.int32]:
    """Non-negative integers as rows of `width` digits, lowest first, ending in zeros or GAPs."""
    rest = np.array(numbers, np.int64 if base**width < 2**63 else object)
    digits = np.empty((len(rest), width), np.int32)
    for place in range(width):
        present = (rest > 0) | (zero_padded or place == 0)
        digits[:, place] = np.where(present, rest % base, GAP)
        rest = rest // base
    return digits


def close_gaps(rows: NDArray[np.int32], pad: int) -> NDArray[np.int32]:
    """Moves each row's GAPs to its end, as `pad`."""
    rows = np.take_along_axis(rows, np.argsort(rows == GAP, axis=1, kind="stable"), axis=1)
    return np.where(rows == GAP, np.int32(pad), rows)
