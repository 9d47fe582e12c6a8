"""Vocabularies, and the spelling of integers of any size as tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arithjax.errors import unknown

BOS, EOI, EOS, MASK, PAD = "<bos>", "<eoi>", "<eos>", "<mask>", "<pad>"
# Marks the unused cells of a row of tokens while it is put together.
GAP = -1


class Problems(NamedTuple):
    """Problems as tokens: NumPy or JAX arrays of shape (problem, position).

    Where lengths vary, both are padded on the right, and an answer ends with <eos>.
    """

    prompt: Any
    answer: Any

    @property
    def size(self) -> int:
        return len(self.prompt)

    def take(self, index: Any) -> "Problems":
        return Problems(self.prompt[index], self.answer[index])


def among(prompt: NDArray, others: NDArray) -> NDArray[np.bool_]:
    """Which rows of `prompt` are also rows of `others`."""
    known = set(map(bytes, np.ascontiguousarray(others, np.int32)))
    return np.array([bytes(row) in known for row in np.ascontiguousarray(prompt, np.int32)], bool)


@dataclass(frozen=True)
class Vocabulary:
    """Digit d is token d; the symbols follow. <eoi> and <mask> come last, so that an
    encoder-decoder, which uses neither, can do without them."""

    base: int
    symbols: tuple[str, ...]

    def __len__(self) -> int:
        return self.base + len(self.symbols)

    def __getitem__(self, symbol: str) -> int:
        if symbol not in self.symbols:
            raise unknown("symbol", symbol, self.symbols)
        return self.base + self.symbols.index(symbol)

    @property
    def names(self) -> list[str]:
        return [*map(str, range(self.base)), *self.symbols]

    def is_padding(self, tokens: Any) -> Any:
        return tokens == (self[PAD] if PAD in self.symbols else GAP)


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
