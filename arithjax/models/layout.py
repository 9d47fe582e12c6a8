"""Where the prompt and the answer stand in a model's input, and which position predicts what."""

import abc
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from arithjax.errors import InputError
from arithjax.models.hooks import is_of_source
from arithjax.tasks.tokens import BOS, EOI, EOS, MASK, PAD, Choices, Problems, TokenSpec

# A batch holds about this many numbers in one layer's activations, scores and logits.
_NUMBERS_AT_ONCE = 2**24
_USUAL_WIDTH = 256


@dataclass(frozen=True)
class Layout(abc.ABC):
    spec: TokenSpec
    causal: bool = True

    @property
    @abc.abstractmethod
    def vocab_size(self) -> int: ...

    @property
    @abc.abstractmethod
    def length(self) -> int:
        """The most positions that a stack sees."""

    @property
    @abc.abstractmethod
    def first_prediction(self) -> int:
        """The position whose logits predict answer token j is `first_prediction + j`."""

    @abc.abstractmethod
    def tokens(self, prompt: Array, answer: Array) -> Int[Array, "batch position"]:
        """The input of the stack that gives the logits."""

    @abc.abstractmethod
    def targets(self, prompt: Array, answer: Array) -> Int[Array, "batch position"]:
        """The token that each position should predict, up to the last that predicts any."""

    @property
    def answer_positions(self) -> range:
        return range(self.first_prediction, self.first_prediction + self.spec.answer_length)

    @property
    def most_at_once(self) -> int:
        """How many problems to evaluate in one batch. It follows from the lengths alone, so that
        a result does not depend on the machine."""
        per_position = _USUAL_WIDTH + self.vocab_size + self.length
        return max(_NUMBERS_AT_ONCE // (self.length * per_position), 1)

    @property
    def blank(self) -> int:
        """The token that hides an answer's: <mask>, or else the one that an answer follows."""
        token = self.spec.vocabulary
        return token[MASK] if token[MASK] < self.vocab_size else token[self.spec.start]

    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Int[Array, "batch position"]:
        """The input tokens at the positions of the activation `name`."""
        return self.to_right_padded(self.tokens(prompt, answer), prompt)

    def padding_at(self, name: str, prompt: Array, answer: Array) -> Bool[Array, "batch position"]:
        """The positions of the activation `name` that no answer token is predicted from."""
        return self.spec.vocabulary.is_padding(self.tokens_at(name, prompt, answer))

    @abc.abstractmethod
    def prompt_extent(self, name: str, prompt: np.ndarray) -> np.ndarray:
        """For each prompt, how many positions of the activation `name` it fills, with its marks."""

    def shift(self, prompt: Any) -> Any:
        """For each prompt, the number of padding tokens on the left."""
        return np.zeros(prompt.shape[:-1], np.int32)

    def to_right_padded(self, x: Array, prompt: Array) -> Array:
        """`x` (batch, position, ...) at the positions at which the Flax model has it."""
        return x

    def to_left_padded(self, x: Array, prompt: Array) -> Array:
        """The inverse of `to_right_padded`."""
        return x

    def present(self, prompt: Array) -> Bool[Array, "batch position"] | None:
        """The positions that can be attended to, if not all, with any padding on the left."""
        return None

    def check(self, problems: Problems) -> None:
        """Refuses tokens that the model would silently misread."""
        lengths = self.spec.prompt_length, self.spec.answer_length
        for tokens, length in zip(problems, lengths, strict=True):
            if tokens.shape[-1] != length or tokens.dtype.kind not in "iu" or not tokens.size:
                raise InputError(
                    f"Prompts are rows of {lengths[0]} tokens, and answers of {lengths[1]}."
                )
            if tokens.min() < 0 or tokens.max() >= self.vocab_size:
                raise InputError(
                    f"A token is outside this model's vocabulary of {self.vocab_size}."
                )
        for position, choices in enumerate(self.spec.prompt_choices):
            if not np.isin(problems.prompt[..., position], choices).all():
                raise InputError(
                    f"Prompt position {position} holds a token that cannot stand there."
                )


class SingleStack(Layout):
    """`<bos> prompt <eoi> answer <eos>`. A causal model predicts the next token, and any other
    the token in its own place. Without marks, a causal model has neither <mask> nor an input
    position for the answer's last token."""

    @property
    def vocab_size(self) -> int:
        return self.spec.vocabulary[MASK] if self._is_trimmed else len(self.spec.vocabulary)

    @property
    def length(self) -> int:
        whole = self.answer_start + self.spec.answer_length + len(self._marks[2])
        return whole - 1 if self._is_trimmed else whole

    @property
    def answer_start(self) -> int:
        opening, between, _ = self._marks
        return len(opening) + self.spec.prompt_length + len(between)

    @property
    def first_prediction(self) -> int:
        return self.answer_start - 1 if self.causal else self.answer_start

    def tokens(self, prompt: Array, answer: Array) -> Array:
        return self.arrange(prompt, prompt, answer)[:, : self.length]

    def targets(self, prompt: Array, answer: Array) -> Array:
        return self.arrange(prompt, prompt, answer)[:, int(self.causal) :]

    def padding_at(self, name: str, prompt: Array, answer: Array) -> Array:
        """The model reads a <pad> like any token, so only those after a causal answer are idle."""
        idle = (np.arange(self.length) >= self.answer_start) & self.causal
        return super().padding_at(name, prompt, answer) & idle[None]

    def prompt_extent(self, name: str, prompt: np.ndarray) -> np.ndarray:
        return self.answer_start - self.shift(prompt)

    def prompt_of(self, tokens: Array) -> Int[Array, "batch prompt"]:
        """The prompts in sequences as the model reads them."""
        return tokens[:, len(self._marks[0]) :][:, : self.spec.prompt_length]

    def choices(self, answer_choices: Choices) -> Choices:
        """The tokens that can stand at each position of the sequence."""
        opening, between, closing = ([(mark,) for mark in marks] for marks in self._marks)
        return (*opening, *self.spec.prompt_choices, *between, *answer_choices, *closing)

    def arrange(
        self,
        prompt: Array,
        of_prompt: Array,
        of_answer: Array,
        marks: tuple[int, ...] | None = None,
    ) -> Array:
        """Values of the prompt's and the answer's tokens as a sequence. `marks` stand in place of
        the tokens before, between and after them."""
        values = (
            self._marks
            if marks is None
            else [[x] * len(at) for x, at in zip(marks, self._marks, strict=True)]
        )
        opening, between, closing = (
            jnp.tile(jnp.array([x], prompt.dtype), (len(prompt), 1)) for x in values
        )
        return jnp.hstack([opening, of_prompt, between, of_answer, closing])

    @property
    def _is_trimmed(self) -> bool:
        return self.causal and not self.spec.has_marks

    @property
    def _marks(self) -> tuple[list[int], list[int], list[int]]:
        """The tokens before the prompt, before the answer, and after it."""
        if not self.spec.has_marks:
            return [], [], []
        bos, eoi, eos = (self.spec.vocabulary[symbol] for symbol in (BOS, EOI, EOS))
        return [bos], [eoi], [] if self.spec.answers_end else [eos]


class LeftPadded(SingleStack):
    """For prompts of varying length. The model reads the answer straight after the prompt, and all
    padding after that. Here the prompt's padding stands first, so that objectives and kernels find
    every answer at the same positions; masked and with the same ids, that is the same function."""

    def shift(self, prompt: Any) -> Any:
        return self.spec.vocabulary.is_padding(prompt).sum(axis=-1)

    def to_right_padded(self, x: Array, prompt: Array) -> Array:
        return _roll(x, -self.shift(prompt))

    def to_left_padded(self, x: Array, prompt: Array) -> Array:
        return _roll(x, self.shift(prompt))

    def prompt_of(self, tokens: Array) -> Array:
        prompt, token = super().prompt_of(tokens), self.spec.vocabulary
        return jnp.where((prompt == token[EOI]).cumsum(axis=1) > 0, token[PAD], prompt)

    def padding_at(self, name: str, prompt: Array, answer: Array) -> Array:
        absent = ~self.to_right_padded(self.present(prompt), prompt)
        # Masked diffusion predicts an answer's padding, and so reads it.
        return absent | (Layout.padding_at(self, name, prompt, answer) & self.causal)

    def indices(self, prompt: Array) -> Int[Array, "batch position"]:
        """Each position's index as the model reads it."""
        return (np.arange(self.length)[None] - self.shift(prompt)[:, None]) % self.length

    def present(self, prompt: Array) -> Array:
        at, unused = (
            np.arange(self.length)[None],
            self.spec.answer_length - self.spec.answer_extent(prompt),
        )
        end = self.length - unused
        return (at >= self.shift(prompt)[:, None]) & (at < end[:, None])

    def arrange(
        self,
        prompt: Array,
        of_prompt: Array,
        of_answer: Array,
        marks: tuple[int, ...] | None = None,
    ) -> Array:
        head, tail = jnp.split(
            super().arrange(prompt, of_prompt, of_answer, marks), [1 + prompt.shape[1]], 1
        )
        return jnp.hstack([_roll(head, self.shift(prompt)), tail])

    def targets(self, prompt: Array, answer: Array) -> Array:
        targets = super().targets(prompt, answer)
        return jnp.where(
            self.present(prompt)[:, : targets.shape[1]], targets, self.spec.vocabulary[PAD]
        )


class Seq2Seq(Layout):
    """An encoder reads the prompt, and a decoder `<bos> answer`."""

    @property
    def vocab_size(self) -> int:
        return self.spec.vocabulary[EOI if self.spec.has_marks else MASK]

    @property
    def length(self) -> int:
        return max(self.spec.prompt_length, self.spec.answer_length)

    @property
    def first_prediction(self) -> int:
        return 0

    def tokens(self, prompt: Array, answer: Array) -> Array:
        bos = self.spec.vocabulary[self.spec.start]
        return jnp.pad(answer[:, :-1], ((0, 0), (1, 0)), constant_values=bos)

    def targets(self, prompt: Array, answer: Array) -> Array:
        return jnp.asarray(answer)

    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Array:
        return jnp.asarray(prompt) if is_of_source(name) else self.tokens(prompt, answer)

    def prompt_extent(self, name: str, prompt: np.ndarray) -> np.ndarray:
        filled = (~self.spec.vocabulary.is_padding(prompt)).sum(axis=-1)
        return filled if is_of_source(name) else np.ones_like(filled)

    def padding_mask(self, prompt: Array) -> Bool[Array, "batch source"]:
        return ~self.spec.vocabulary.is_padding(jnp.asarray(prompt))


def single_stack(spec: TokenSpec, causal: bool) -> SingleStack:
    return (LeftPadded if spec.hides_padding else SingleStack)(spec, causal)


def _roll(x: Array, shift: Array) -> Array:
    return jax.vmap(lambda row, places: jnp.roll(row, places, axis=0))(x, shift)
