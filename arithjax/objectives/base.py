"""What the trainer and the analyses need from a model and its objective, for one seed."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.models.layers import Params
from arithjax.models.tap import NO_TAP, Tap, position_axis
from arithjax.tasks import Problems, Task


class Decoded(NamedTuple):
    """Answers, and for each token the step that filled it and the probability it had.

    Each is a NumPy or JAX array of shape (..., problem, answer position).
    """

    answer: Any
    order: Any
    confidence: Any


class Objective(abc.ABC):
    # The first is the default.
    decoders: ClassVar[tuple[str, ...]]
    vocab_size: int
    # The most positions that a stack sees.
    length: int
    # The position whose logits predict answer token j is `first_prediction + j`.
    first_prediction: int

    def __init__(self, config: Config, task: Task) -> None:
        self.config, self.task, self.format = config, task, task.format

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray) -> Params: ...

    @abc.abstractmethod
    def loss(self, params: Params, batch: Any, key: PRNGKeyArray) -> Float[Array, ""]:
        """The mean loss on a batch of what `prepare` gives."""

    @abc.abstractmethod
    def forward(self, params: Params, prompt: Array, answer: Array, tap: Tap) -> Array:
        """The plain model's logits, (batch, position, vocab), with `answer` as its input."""

    @abc.abstractmethod
    def decode(
        self, params: Params, prompt: Array, key: PRNGKeyArray, decoder: str, tap: Tap = NO_TAP
    ) -> Decoded: ...

    @abc.abstractmethod
    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Int[Array, "batch position"]:
        """The input tokens at the positions of the activation `name`."""

    def observe_at(
        self, params: Params, prompt: Array, answer: Array, position: Array, tap: Tap
    ) -> dict[str, Array]:
        """The activations that `tap` keeps, at one answer position of each problem."""
        self.forward(params, prompt, answer, tap)
        return {
            name: jax.vmap(functools.partial(jnp.take, axis=position_axis(name)))(whole, position)
            for name, whole in tap.seen.items()
        }

    def prepare(self, frozen: Params, problems: Problems) -> Any:
        """A fixed training set, with whatever can be computed once from the frozen weights."""
        return problems

    def solved(
        self, params: Params, problems: Problems, key: PRNGKeyArray
    ) -> Bool[Array, " batch"]:
        """Which problems the default decoder answers exactly."""
        decoded = self.decode(params, problems.prompt, key, self.decoders[0])
        return (decoded.answer == problems.answer).all(axis=1)

    def default_input(self, answer: np.ndarray) -> np.ndarray:
        """What stands in the answer's place while activations are taken."""
        return answer

    def position_of(self, digit: int, answer: np.ndarray) -> np.ndarray:
        """For each answer (..., token), the position whose logits predict c_digit."""
        if not isinstance(digit, int | np.integer) or not 1 <= digit <= self.format.answer_width:
            raise InputError(
                f"digit must be between 1 and {self.format.answer_width}, not {digit!r}."
            )
        index = self.format.digit_index(answer.reshape(-1, answer.shape[-1]), digit)
        if (index < 0).any():
            raise InputError(
                f"{(index < 0).sum()} of these answers have fewer than {digit} digits."
            )
        return (self.first_prediction + index).reshape(answer.shape[:-1]).astype(np.int32)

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

    def answer_log_probs(
        self, logits: Float[Array, " vocab *rows"]
    ) -> Float[Array, " vocab *rows"]:
        """Log-probabilities among the tokens that an answer can hold, so never <mask>."""
        allowed = np.isin(np.arange(self.vocab_size), self.format.answer_alphabet)
        allowed = allowed.reshape(-1, *[1] * (logits.ndim - 1))
        return jax.nn.log_softmax(jnp.where(allowed, logits, -jnp.inf), axis=0)


def cross_entropy(
    logits: Float[Array, " vocab *rows"], targets: Int[Array, "*rows"], weights: Array
) -> Float[Array, ""]:
    """The weighted sum of -log p(target), by a one-hot product: a gather's gradient is slow."""
    one_hot = jax.nn.one_hot(targets, len(logits), axis=0, dtype=logits.dtype)
    return -(weights * (one_hot * jax.nn.log_softmax(logits, axis=0)).sum(axis=0)).sum()
