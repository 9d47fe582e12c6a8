"""How a task's operands and answers stand as tokens, and how to read them back."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arithjax.tasks.tokens import (
    BOS,
    EOI,
    EOS,
    GAP,
    MASK,
    PAD,
    Problems,
    Vocabulary,
    close_gaps,
    number_from,
    spell,
)

Operands = tuple[int, ...]
# For each position, the tokens that can stand there.
Choices = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Format:
    """A prompt is `a symbol b =`, or without a symbol the operands with <bos> between them.

    Attributes:
      operand_widths, answer_width: the most digits that each number has.
      zero_padded: whether numbers are filled with zeros to those widths.
      signed: whether an answer can be negative. It then starts with "-".
      bare: whether a sequence is only the operands, "=" and the answer, with no other mark.
    """

    base: int
    highest_first: bool
    symbol: str | None
    operand_widths: tuple[int, ...]
    answer_width: int
    zero_padded: bool
    signed: bool
    bare: bool = False

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if self.bare:
            return Vocabulary(self.base, ("=", MASK))
        symbols = [self.symbol, "="] if self.symbol else []
        symbols += ["-"] * self.signed + [PAD] * (not self.zero_padded) + [BOS, EOS, EOI, MASK]
        return Vocabulary(self.base, tuple(dict.fromkeys(symbols)))

    @property
    def prompt_length(self) -> int:
        return sum(self.operand_widths) + sum(mark != GAP for mark in self._marks)

    @property
    def answer_length(self) -> int:
        return self.signed + self.answer_width + (not self.zero_padded)

    @property
    def answer_alphabet(self) -> tuple[int, ...]:
        """The tokens that a decoder may emit."""
        symbols = ["-"] * self.signed + [EOS, PAD] * (not self.zero_padded)
        return (*range(self.base), *(self.vocabulary[symbol] for symbol in symbols))

    @cached_property
    def prompt_choices(self) -> Choices:
        digits = tuple(range(self.base))
        choices: list[tuple[int, ...]] = []
        for width, mark in zip(self.operand_widths, self._marks, strict=True):
            choices += [digits] * width + [(mark,)] * (mark != GAP)
        if self.zero_padded:
            return tuple(choices)
        anything = tuple(sorted({self.vocabulary[PAD]}.union(*choices)))
        return (anything,) * len(choices)

    def encode(self, operands: Sequence[Operands], answers: Sequence[int]) -> Problems:
        def constant(token: int) -> NDArray[np.int32]:
            return np.full((len(answers), int(token != GAP)), token, np.int32)

        prompt = []
        for index, (width, mark) in enumerate(zip(self.operand_widths, self._marks, strict=True)):
            prompt += [self._spell([row[index] for row in operands], width), constant(mark)]
        answer = [self._spell([abs(number) for number in answers], self.answer_width)]
        if self.signed:
            minus, plus = self.vocabulary["-"], 0 if self.zero_padded else GAP
            answer.insert(0, np.array([[minus if n < 0 else plus] for n in answers], np.int32))
        if self.zero_padded:
            return Problems(np.hstack(prompt), np.hstack(answer))
        answer.append(constant(self.vocabulary[EOS]))
        pad = self.vocabulary[PAD]
        return Problems(close_gaps(np.hstack(prompt), pad), close_gaps(np.hstack(answer), pad))

    def read_prompt(self, prompt: Sequence[int]) -> Operands:
        if self.bare:
            return tuple(prompt[:-1])
        runs = itertools.groupby(prompt, lambda token: token < self.base)
        return tuple(self._number(list(tokens)) for is_number, tokens in runs if is_number)

    def read_answer(self, answer: Sequence[int]) -> int | None:
        """The number that the tokens spell, or None if they are not how `encode` spells one."""
        digits = [token for token in answer[self._sign_slots :] if token < self.base]
        if len(digits) > self.answer_width:
            return None
        negative = self.signed and answer[0] == self.vocabulary["-"]
        number = self._number(digits) * (-1 if negative else 1)
        spelled = self.encode([(0,) * len(self.operand_widths)], [number]).answer[0]
        return number if spelled.tolist() == list(answer) else None

    def is_digit(self, answer: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which tokens of answers (..., token) are digits of the number."""
        return (answer < self.base) & (np.arange(answer.shape[-1]) >= self._sign_slots)

    def digit_index(self, answer: NDArray[np.int32], digit: int) -> NDArray[np.int64]:
        """Where c_digit stands in each answer (c_1 is the ones digit), or -1 if it has none."""
        is_digit = self.is_digit(answer)
        first, count = is_digit.argmax(axis=1), is_digit.sum(axis=1)
        index = first + (count - digit if self.highest_first else digit - 1)
        return np.where(digit <= count, index, -1)

    @property
    def _sign_slots(self) -> int:
        """A zero-padded answer keeps a slot for its sign, which holds "0" unless it is negative."""
        return int(self.signed and self.zero_padded)

    @property
    def _marks(self) -> list[int]:
        """The token after each operand."""
        between = GAP if self.bare else self.vocabulary[self.symbol or BOS]
        last = self.vocabulary["="] if self.symbol else GAP
        return [between] * (len(self.operand_widths) - 1) + [last]

    def _spell(self, numbers: Sequence[int], width: int) -> NDArray[np.int32]:
        digits = spell(numbers, self.base, width, zero_padded=self.zero_padded)
        return digits[:, ::-1] if self.highest_first else digits

    def _number(self, digits: list[int]) -> int:
        return number_from(digits[::-1] if self.highest_first else digits, self.base)
