"""Next-token prediction (AR), with teacher forcing and greedy decoding."""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from arithjax.config.schema import Config
from arithjax.models.layers import Params
from arithjax.models.table import Table
from arithjax.models.tap import NO_TAP, Rows, Tap
from arithjax.objectives.base import Decoded, Objective, cross_entropy
from arithjax.objectives.single_stack import SingleStack
from arithjax.tasks import Problems, Task
from arithjax.tasks.format import Choices
from arithjax.tasks.tokens import EOS, PAD

# From the answers so far and an index, the logits (vocab, batch) for the token at that index.
NextLogits = Callable[[Array, Array], Array]


class NextToken(Objective):
    """What the two architectures share under next-token prediction."""

    decoders = ("greedy",)

    @abc.abstractmethod
    def next_logits(self, params: Params, prompt: Array, tap: Tap) -> NextLogits: ...

    @abc.abstractmethod
    def teacher_forced(self, params: Params, batch: Problems) -> Float[Array, "vocab answer batch"]:
        """The logits for each answer token, given the true tokens before it."""

    def mean_loss(self, logits: Array, targets: Array) -> Float[Array, ""]:
        real = ~self.format.vocabulary.is_padding(targets)
        return cross_entropy(logits, targets, real) / real.sum()

    def decode(
        self, params: Params, prompt: Array, key: PRNGKeyArray, decoder: str, tap: Tap = NO_TAP
    ) -> Decoded:
        next_logits, vocabulary = self.next_logits(params, prompt, tap), self.format.vocabulary

        def emit(answer: Array, index: Array) -> tuple[Array, Array]:
            log_probs = self.answer_log_probs(next_logits(answer, index))
            token, confidence = log_probs.argmax(axis=0), jnp.exp(log_probs.max(axis=0))
            if not self.format.zero_padded:
                ended = (answer == vocabulary[EOS]).any(axis=1)
                token = jnp.where(ended, vocabulary[PAD], token)
                confidence = jnp.where(ended, 1, confidence)
            return answer.at[:, index].set(token.astype(answer.dtype)), confidence

        indices = jnp.arange(self.format.answer_length)
        blank = jnp.zeros((len(prompt), len(indices)), prompt.dtype)
        answer, confidence = jax.lax.scan(emit, blank, indices)
        return Decoded(answer, blank + indices[None], confidence.T)

    def solved(
        self, params: Params, problems: Problems, key: PRNGKeyArray
    ) -> Bool[Array, " batch"]:
        # Greedy decoding is right exactly when each token is right after the true ones before it.
        predicted = self.answer_log_probs(self.teacher_forced(params, problems)).argmax(axis=0).T
        padding = self.format.vocabulary.is_padding(problems.answer)
        return ((predicted == problems.answer) | padding).all(axis=1)


class Autoregressive(NextToken, SingleStack):
    causal = True

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.first_prediction = self.answer_start - 1
        self._first_scored = self.first_prediction if config.objective.loss_span == "answer" else 0

    def table(self, answer_choices: Choices) -> Table:
        # Nothing is predicted from the last position, and no other position sees it.
        entries = [entry for entry in self.entries(answer_choices) if entry[0] < self.length - 1]
        queries = [entry for entry in entries if entry[0] >= self._first_scored]
        return self.table_of(entries, queries)

    def loss(self, params: Params, batch: Problems, key: PRNGKeyArray) -> Float[Array, ""]:
        tokens = self.sequence(*batch)
        logits = self._logits(params, tokens, range(self._first_scored, self.length - 1))
        return self.mean_loss(logits, tokens[:, self._first_scored + 1 :].T)

    def teacher_forced(self, params: Params, batch: Problems) -> Float[Array, "vocab answer batch"]:
        positions = range(self.first_prediction, self.first_prediction + self.format.answer_length)
        return self._logits(params, self.sequence(*batch), positions)

    def next_logits(self, params: Params, prompt: Array, tap: Tap) -> NextLogits:
        examples = np.arange(len(prompt))
        read = self.reader(params, self.decoded_choices, len(prompt), len(prompt), tap)
        return lambda answer, index: read(self.sequence(prompt, answer))(
            Rows(examples, jnp.full(len(prompt), self.first_prediction + index))
        )

    def _logits(self, params: Params, tokens: Array, positions: range) -> Array:
        batch = len(tokens)
        rows = Rows(np.tile(np.arange(batch), len(positions)), np.repeat(positions, batch))
        read = self.reader(params, self.task.answer_choices, batch, len(rows.example))
        return read(tokens)(rows).reshape(-1, len(positions), batch)
