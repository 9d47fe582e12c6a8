"""How a task's operands and answers stand as tokens, and how to read them back."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arithjax.tasks.integers.digits import GAP, close_gaps, number_from, spell
from arithjax.tasks.tokens import (
    BOS,
    EOS,
    MARKS,
    MASK,
    PAD,
    Choices,
    Problems,
    TokenSpec,
    Vocabulary,
)

Operands = tuple[int, ...]


@dataclass(frozen=True)
class Format:
    """A prompt is `a symbol b =`, or without a symbol the operands with <bos> between them.

    Attributes:
      operand_widths, answer_width: the most digits that each number has.
      zero_padded: whether numbers are filled with zeros to those widths.
      signed: whether an answer can be negative. It then starts with "-".
      aligned: whether each problem's operands are filled with zeros to its longest one's length,
        and its answer to the length that goes with that.
      bare: whether a sequence is only the operands, "=" and the answer, with no other mark.
    """

    base: int
    highest_first: bool
    answer_highest_first: bool
    symbol: str | None
    operand_widths: tuple[int, ...]
    answer_width: int
    zero_padded: bool
    signed: bool
    aligned: bool = False
    bare: bool = False

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Digit d is token d."""
        symbols = [self.symbol, "="] if self.symbol else []
        if self.signed:
            symbols.append("-")
        symbols += MARKS[1:] if self.zero_padded else MARKS
        others = ("=", MASK) if self.bare else dict.fromkeys(symbols)
        return Vocabulary((*map(str, range(self.base)), *others))

    @cached_property
    def token_spec(self) -> TokenSpec:
        emitted = ["-"] if self.signed else []
        emitted += [] if self.zero_padded else [EOS, PAD]
        return TokenSpec(
            self.vocabulary,
            self._prompt_choices(),
            (*range(self.base), *(self.vocabulary[symbol] for symbol in emitted)),
            self.answer_length,
            start="=" if self.bare else BOS,
            hides_padding=self.aligned,
            pads_per_unused_slot=len(self.operand_widths) if self.aligned else None,
        )

    @property
    def prompt_length(self) -> int:
        return sum(self.operand_widths) + sum(mark != GAP for mark in self._marks)

    @property
    def answer_length(self) -> int:
        return self.signed + self.answer_width + (not self.zero_padded)

    def _prompt_choices(self) -> Choices:
        digits = tuple(range(self.base))
        choices: list[tuple[int, ...]] = []
        for width, mark in zip(self.operand_widths, self._marks, strict=True):
            choices += [digits] * width + ([] if mark == GAP else [(mark,)])
        if self.zero_padded:
            return tuple(choices)
        anything = tuple(sorted({self.vocabulary[PAD]}.union(*choices)))
        return (anything,) * len(choices)

    def encode(self, operands: Sequence[Operands], answers: Sequence[int]) -> Problems:
        def constant(token: int) -> NDArray[np.int32]:
            return np.full((len(answers), int(token != GAP)), token, np.int32)

        def spelled(numbers: Sequence[int], width: int) -> NDArray[np.int32]:
            return spell(numbers, self.base, width, zero_padded=self.zero_padded)

        numbers = [
            spelled([row[i] for row in operands], n) for i, n in enumerate(self.operand_widths)
        ]
        digits = spelled([abs(number) for number in answers], self.answer_width)
        if self.aligned:
            longest = np.max([(x != GAP).sum(axis=1, keepdims=True) for x in numbers], axis=0)
            numbers = [_fill(x, longest) for x in numbers]
            digits = _fill(digits, longest + self.answer_width - self.operand_widths[0])
        prompt = []
        for number, mark in zip(numbers, self._marks, strict=True):
            prompt += [number[:, ::-1] if self.highest_first else number, constant(mark)]
        answer = [digits[:, ::-1] if self.answer_highest_first else digits]
        if self.signed:
            minus, plus = self.vocabulary["-"], 0 if self.zero_padded else GAP
            answer.insert(
                0, np.array([minus if n < 0 else plus for n in answers], np.int32)[:, None]
            )
        if self.zero_padded:
            return Problems(np.hstack(prompt), np.hstack(answer))
        answer.append(constant(self.vocabulary[EOS]))
        pad = self.vocabulary[PAD]
        return Problems(close_gaps(np.hstack(prompt), pad), close_gaps(np.hstack(answer), pad))

    def holds(self, answer: int) -> bool:
        return abs(answer) < self.base**self.answer_width and (answer >= 0 or self.signed)

    def read_prompt(self, prompt: Sequence[int]) -> Operands:
        if self.bare:
            return tuple(prompt[:-1])
        runs = itertools.groupby(prompt, lambda token: token < self.base)
        return tuple(
            self._number(list(x), self.highest_first) for is_number, x in runs if is_number
        )

    def read_answer(self, answer: Sequence[int]) -> int | None:
        """The number that the tokens spell, or None if they are not how `encode` spells one."""
        digits = [token for token in answer[self.sign_slots :] if token < self.base]
        if len(digits) > self.answer_width:
            return None
        negative = self.signed and answer[0] == self.vocabulary["-"]
        number = self._number(digits, self.answer_highest_first) * (-1 if negative else 1)
        # Operands as long as an aligned answer of that many digits would have.
        length = len(digits) - self.answer_width + self.operand_widths[0] if self.aligned else 1
        operands = (self.base ** max(length - 1, 0),) * len(self.operand_widths)
        spelled = self.encode([operands], [number]).answer[0]
        return number if spelled.tolist() == list(answer) else None

    def is_digit(self, answer: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which tokens of answers (..., token) are digits of the number."""
        return (answer < self.base) & (np.arange(answer.shape[-1]) >= self.sign_slots)

    def digit_index(self, answer: NDArray[np.int32], digit: int) -> NDArray[np.int64]:
        """Where c_digit stands in each answer (c_1 is the ones digit), or -1 if it has none."""
        is_digit = self.is_digit(answer)
        first, count = is_digit.argmax(axis=1), is_digit.sum(axis=1)
        index = first + (count - digit if self.answer_highest_first else digit - 1)
        return np.where(digit <= count, index, -1)

    @property
    def sign_slots(self) -> int:
        """A zero-padded answer keeps a slot for its sign, which holds "0" unless it is negative."""
        return int(self.signed and self.zero_padded)

    @property
    def _marks(self) -> list[int]:
        """The token after each operand."""
        between = GAP if self.bare else self.vocabulary[self.symbol or BOS]
        last = self.vocabulary["="] if self.symbol else GAP
        return [between] * (len(self.operand_widths) - 1) + [last]

    def _number(self, digits: list[int], highest_first: bool) -> int:
        return number_from(digits[::-1] if highest_first else digits, self.base)


def _fill(digits: NDArray[np.int32], length: NDArray[np.integer]) -> NDArray[np.int32]:
    """Zeros in place of GAPs, up to each row's `length`."""
    return np.where(np.arange(digits.shape[1]) < length, np.maximum(digits, 0), digits)
