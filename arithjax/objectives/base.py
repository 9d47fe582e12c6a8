"""What the trainer and the analyses need from a model and its objective, for one seed."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from arithjax.config.schema import Config
from arithjax.models.layers import Params
from arithjax.models.tap import NO_TAP, Tap
from arithjax.tasks import Problems, Task


class Decoded(NamedTuple):
    """Answers, and for each token the step that filled it and the probability it had."""

    answer: Int[Array, "batch answer"]
    order: Int[Array, "batch answer"]
    confidence: Float[Array, "batch answer"]


class Objective(abc.ABC):
    # The first is the default.
    decoders: ClassVar[tuple[str, ...]]
    vocab_size: int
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

    def answer_log_probs(self, logits: Float[Array, "vocab *rows"]) -> Float[Array, "vocab *rows"]:
        """Log-probabilities among the tokens that an answer can hold, so never <mask>."""
        allowed = np.isin(np.arange(self.vocab_size), self.format.answer_alphabet)
        allowed = allowed.reshape(-1, *[1] * (logits.ndim - 1))
        return jax.nn.log_softmax(jnp.where(allowed, logits, -jnp.inf), axis=0)


def cross_entropy(
    logits: Float[Array, "vocab *rows"], targets: Int[Array, "*rows"], weights: Array
) -> Float[Array, ""]:
    """The weighted sum of -log p(target), by a one-hot product: a gather's gradient is slow."""
    one_hot = jax.nn.one_hot(targets, len(logits), axis=0, dtype=logits.dtype)
    return -(weights * (one_hot * jax.nn.log_softmax(logits, axis=0)).sum(axis=0)).sum()
