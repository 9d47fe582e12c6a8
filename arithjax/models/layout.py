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
from arithjax.tasks.format import Choices, Format
from arithjax.tasks.tokens import BOS, EOI, EOS, MASK, PAD, Problems


@dataclass(frozen=True)
class Layout(abc.ABC):
    format: Format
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
        return range(self.first_prediction, self.first_prediction + self.format.answer_length)

    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Int[Array, "batch position"]:
        """The input tokens at the positions of the activation `name`."""
        return self.as_read(self.tokens(prompt, answer), prompt)

    def padding_at(self, name: str, prompt: Array, answer: Array) -> Bool[Array, "batch position"]:
        """The positions of the activation `name` that no answer token is predicted from."""
        return self.format.vocabulary.is_padding(self.tokens_at(name, prompt, answer))

    @abc.abstractmethod
    def prompt_extent(self, name: str, prompt: np.ndarray) -> np.ndarray:
        """For each prompt, how many positions of the activation `name` it fills, with its marks."""

    def shift(self, prompt: Any) -> Any:
        """For each prompt, the number of padding tokens on the left."""
        return np.zeros(prompt.shape[:-1], np.int32)

    def as_read(self, x: Array, prompt: Array) -> Array:
        """`x` (batch, position, ...) at the positions at which the Flax model has it."""
        return x

    def as_laid_out(self, x: Array, prompt: Array) -> Array:
        """The inverse of `as_read`."""
        return x

    def present(self, prompt: Array) -> Bool[Array, "batch position"] | None:
        """The positions that can be attended to, if not all."""
        return None

    def position_of(self, digit: int, problems: Problems) -> np.ndarray:
        """For each problem, the position at which the model reads what predicts c_digit."""
        answer = problems.answer
        if not isinstance(digit, int | np.integer) or not 1 <= digit <= self.format.answer_width:
            raise InputError(
                f"digit must be between 1 and {self.format.answer_width}, not {digit!r}."
            )
        index = self.format.digit_index(answer.reshape(-1, answer.shape[-1]), digit)
        if (index < 0).any():
            raise InputError(
                f"{(index < 0).sum()} of these answers have fewer than {digit} digits."
            )
        position = (self.first_prediction + index).reshape(answer.shape[:-1])
        return (position - self.shift(problems.prompt)).astype(np.int32)

    def check(self, problems: Problems) -> None:
        """Refuses tokens that the model would silently misread."""
        lengths = self.format.prompt_length, self.format.answer_length
        for tokens, length in zip(problems, lengths, strict=True):
            if tokens.shape[-1] != length or tokens.dtype.kind not in "iu" or not tokens.size:
                raise InputError(
                    f"Prompts are rows of {lengths[0]} tokens, and answers of {lengths[1]}."
                )
            if tokens.min() < 0 or tokens.max() >= self.vocab_size:
                raise InputError(
                    f"A token is outside this base-{self.format.base} model's vocabulary."
                )
        for position, choices in enumerate(self.format.prompt_choices):
            if not np.isin(problems.prompt[..., position], choices).all():
                raise InputError(
                    f"Prompt position {position} holds a token that cannot stand there."
                )


class SingleStack(Layout):
    """`<bos> prompt <eoi> answer <eos>`. A causal model predicts the next token, and any other
    the token in its own place. In a bare format, a causal model has neither <mask> nor an input
    position for the answer's last token."""

    @property
    def vocab_size(self) -> int:
        return len(self.format.vocabulary) - self._trimmed

    @property
    def length(self) -> int:
        return self.answer_start + self.format.answer_length + len(self._marks[2]) - self._trimmed

    @property
    def answer_start(self) -> int:
        opening, between, _ = self._marks
        return len(opening) + self.format.prompt_length + len(between)

    @property
    def first_prediction(self) -> int:
        return self.answer_start - self.causal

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
        return tokens[:, len(self._marks[0]) :][:, : self.format.prompt_length]

    def choices(self, answer_choices: Choices) -> Choices:
        """The tokens that can stand at each position of the sequence."""
        opening, between, closing = ([(mark,) for mark in marks] for marks in self._marks)
        return (*opening, *self.format.prompt_choices, *between, *answer_choices, *closing)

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
    def _trimmed(self) -> bool:
        return self.format.bare and self.causal

    @property
    def _marks(self) -> tuple[list[int], list[int], list[int]]:
        """The tokens before the prompt, before the answer, and after it."""
        if self.format.bare:
            return [], [], []
        bos, eoi, eos = (self.format.vocabulary[symbol] for symbol in (BOS, EOI, EOS))
        # An answer of varying length brings its own <eos>.
        return [bos], [eoi], [eos] * self.format.zero_padded


class Packed(SingleStack):
    """For prompts of varying length. The model reads the answer straight after the prompt, and all
    padding after that. Here the prompt's padding stands first, so that objectives and kernels find
    every answer at the same positions; masked and with the same ids, that is the same function."""

    def shift(self, prompt: Any) -> Any:
        return self.format.vocabulary.is_padding(prompt).sum(axis=-1)

    def as_read(self, x: Array, prompt: Array) -> Array:
        return _roll(x, -self.shift(prompt))

    def as_laid_out(self, x: Array, prompt: Array) -> Array:
        return _roll(x, self.shift(prompt))

    def prompt_of(self, tokens: Array) -> Array:
        prompt, token = super().prompt_of(tokens), self.format.vocabulary
        return jnp.where((prompt == token[EOI]).cumsum(axis=1) > 0, token[PAD], prompt)

    def padding_at(self, name: str, prompt: Array, answer: Array) -> Array:
        absent = ~self.as_read(self.present(prompt), prompt)
        return absent | Layout.padding_at(self, name, prompt, answer)

    def indices(self, prompt: Array) -> Int[Array, "batch position"]:
        """Each position's index as the model reads it."""
        return (np.arange(self.length)[None] - self.shift(prompt)[:, None]) % self.length

    def present(self, prompt: Array) -> Array:
        at, end = (
            np.arange(self.length)[None],
            self.answer_start + self.format.answer_extent(prompt),
        )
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
            self.present(prompt)[:, : targets.shape[1]], targets, self.format.vocabulary[PAD]
        )


class Seq2Seq(Layout):
    """An encoder reads the prompt, and a decoder `<bos> answer`."""

    @property
    def vocab_size(self) -> int:
        return self.format.vocabulary[MASK if self.format.bare else EOI]

    @property
    def length(self) -> int:
        return max(self.format.prompt_length, self.format.answer_length)

    @property
    def first_prediction(self) -> int:
        return 0

    def tokens(self, prompt: Array, answer: Array) -> Array:
        bos = self.format.vocabulary["=" if self.format.bare else BOS]
        return jnp.pad(answer[:, :-1], ((0, 0), (1, 0)), constant_values=bos)

    def targets(self, prompt: Array, answer: Array) -> Array:
        return jnp.asarray(answer)

    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Array:
        return jnp.asarray(prompt) if is_of_source(name) else self.tokens(prompt, answer)

    def prompt_extent(self, name: str, prompt: np.ndarray) -> np.ndarray:
        filled = (~self.format.vocabulary.is_padding(prompt)).sum(axis=-1)
        return filled if is_of_source(name) else np.ones_like(filled)

    def padding_mask(self, prompt: Array) -> Bool[Array, "batch source"]:
        return ~self.format.vocabulary.is_padding(jnp.asarray(prompt))


def single_stack(form: Format, causal: bool) -> SingleStack:
    return (Packed if form.aligned else SingleStack)(form, causal)


def _roll(x: Array, shift: Array) -> Array:
    return jax.vmap(lambda row, places: jnp.roll(row, places, axis=0))(x, shift)
