"""Problems as tokens, and what the rest of the library knows about a task's tokens."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arithjax.errors import InputError, unknown

MARKS = PAD, BOS, EOS, EOI, MASK = "<pad>", "<bos>", "<eos>", "<eoi>", "<mask>"
# Ends a scratchpad, where their lengths vary.
ANSWER = "<answer>"
RESERVED = (*MARKS, ANSWER)
MAX_VOCABULARY, MAX_LENGTH = 4096, 1024

# One problem in its task's own terms: a tuple of operands, or of a prompt's tokens as text.
Problem = Any
# For each position, the tokens that can stand there.
Choices = tuple[tuple[int, ...], ...]


class Problems(NamedTuple):
    """Problems as tokens: NumPy or JAX arrays of shape (problem, position).

    Where lengths vary, both are padded on the right, and an answer ends with <eos>. An answer
    begins with its scratchpad, if it has one.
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


class Place(NamedTuple):
    """A token of the answer: slot 0 is the first, and digit 1 an integer's ones digit."""

    kind: Literal["slot", "digit"]
    number: int

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"

    @property
    def keyword(self) -> dict[str, Any]:
        """As the methods of a run take it."""
        return {self.kind: self.number}


def place_of(digit: int | None, slot: int | None) -> Place | None:
    if slot is None:
        return None if digit is None else Place("digit", digit)
    if digit is not None:
        raise InputError("Give a digit or a slot, not both.")
    return Place("slot", slot)


@dataclass(frozen=True)
class Vocabulary:
    """A task's own tokens, and then its marks. <eoi> and <mask> come last, so that an
    encoder-decoder, which uses neither, can do without them."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> int:
        if name not in self.ids:
            raise unknown("token", name, self.names)
        return self.ids[name]

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def sorted(self, names: Iterable[str]) -> tuple[int, ...]:
        """Their ids, each once."""
        return tuple(sorted({self[name] for name in names}))

    def is_padding(self, tokens: Any) -> Any:
        return tokens == (self[PAD] if PAD in self.names else -1)


@dataclass(frozen=True)
class TokenSpec:
    """All that a model and a decoder know of a task.

    Attributes:
      prompt_choices: for each position of a prompt, the tokens that can stand there.
      answer_alphabet: the tokens that a decoder may emit. If <eos> is one, answers vary in length.
      start: the token that an encoder-decoder's decoder reads first.
      hides_padding: whether a single stack skips a prompt's <pad>, or reads it like any token.
      pads_per_unused_slot: where a prompt tells how long its answer is, how many of its <pad> stand
        for one in the answer.
      scratchpad_length: the most slots of an answer that stand before its graded part.
    """

    vocabulary: Vocabulary
    prompt_choices: Choices
    answer_alphabet: tuple[int, ...]
    answer_length: int
    start: str = BOS
    hides_padding: bool = False
    pads_per_unused_slot: int | None = None
    scratchpad_length: int = 0

    @property
    def prompt_length(self) -> int:
        return len(self.prompt_choices)

    @property
    def is_padded(self) -> bool:
        return PAD in self.vocabulary.names

    @property
    def has_marks(self) -> bool:
        """Whether a sequence has <bos>, <eoi> and <eos>."""
        return EOI in self.vocabulary.names

    @property
    def answers_end(self) -> bool:
        """Whether an answer brings its own <eos>, and then padding."""
        return self.has_marks and self.vocabulary[EOS] in self.answer_alphabet

    @property
    def scratchpads_end(self) -> bool:
        """Whether they vary in length, and so end with <answer>."""
        return ANSWER in self.vocabulary.ids

    @property
    def graded_length(self) -> int:
        return self.answer_length - self.scratchpad_length

    def graded_start(self, answer: Any) -> Any:
        """For each answer (..., slot), where its graded part begins."""
        if not self.scratchpads_end:
            return np.full(answer.shape[:-1], self.scratchpad_length)
        return (answer == self.vocabulary[ANSWER]).argmax(axis=-1) + 1

    def graded(self, answer: Any) -> Any:
        """Answers (..., slot) without their scratchpads, on the host or a device. Where a decoded
        scratchpad never ends, all <mask>."""
        if not self.scratchpads_end:
            return answer[..., self.scratchpad_length :]
        xp, token = answer.__array_namespace__(), self.vocabulary
        offsets = np.arange(self.graded_length).reshape(*[1] * (answer.ndim - 1), -1)
        slots, last = self.graded_start(answer)[..., None] + offsets, self.answer_length - 1
        found = xp.take_along_axis(answer, xp.minimum(slots, last), axis=-1)
        ends = (answer == token[ANSWER]).any(axis=-1, keepdims=True)
        return xp.where(ends, xp.where(slots > last, token[PAD], found), token[MASK])

    def is_right(self, decoded: Any, answer: Any) -> Any:
        """Which decoded answers are the true ones, whatever their scratchpads."""
        return (self.graded(decoded) == self.graded(answer)).all(axis=-1)

    def answer_extent(self, prompt: Any) -> Any:
        """For each prompt, how many of the answer's slots can hold anything but padding."""
        pads = self.vocabulary.is_padding(prompt).sum(axis=-1)
        unused = pads // self.pads_per_unused_slot if self.pads_per_unused_slot else 0 * pads
        return self.answer_length - unused
