"""Problems as tokens, and what the rest of the library knows about a task's tokens."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arithjax.errors import InputError, unknown

MARKS = PAD, BOS, EOS, EOI, MASK = "<pad>", "<bos>", "<eos>", "<eoi>", "<mask>"

# One problem in its task's own terms: operands, or a prompt's tokens as text.
Problem = tuple[Any, ...]
# For each position, the tokens that can stand there.
Choices = tuple[tuple[int, ...], ...]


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
        if name not in self.names:
            raise unknown("token", name, self.names)
        return self.names.index(name)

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
    """

    vocabulary: Vocabulary
    prompt_choices: Choices
    answer_alphabet: tuple[int, ...]
    answer_length: int
    start: str = BOS
    hides_padding: bool = False
    pads_per_unused_slot: int | None = None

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

    def answer_extent(self, prompt: Any) -> Any:
        """For each prompt, how many of the answer's slots can hold anything but padding."""
        pads = self.vocabulary.is_padding(prompt).sum(axis=-1)
        unused = pads // self.pads_per_unused_slot if self.pads_per_unused_slot else 0 * pads
        return self.answer_length - unused
