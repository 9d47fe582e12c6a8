"""What a decoder is shown of one problem, before a forward pass and after it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """One problem before a pass. Arrays run over the answer's positions, scratchpad included.

    Attributes:
      prompt, answer: tokens, with <mask> where the answer is `masked`.
      writable: all positions but the padding that the prompt gives away.
      candidates: the positions that can be revealed now.
      step: from 0.
      key: for random draws. It depends on the seed, the problem, the sample and the step.
      random_rank: a random order of the positions, which is the same at every step.
    """

    prompt: Int[Array, " prompt"]
    answer: Int[Array, " answer"]
    masked: Bool[Array, " answer"]
    writable: Bool[Array, " answer"]
    candidates: Bool[Array, " answer"]
    step: Int[Array, ""]
    key: PRNGKeyArray
    random_rank: Int[Array, " answer"]

    @property
    def position(self) -> Int[Array, " answer"]:
        return jnp.arange(len(self.answer))

    def rank(self, scores: Array) -> Int[Array, " answer"]:
        """How many candidates have a higher score than each position. Ties go to the left."""
        mine, other = scores[:, None], scores[None, :]
        # Answers are short, so comparing all pairs beats sorting.
        ahead = (other > mine) | ((other == mine) & np.tri(len(scores), k=-1, dtype=bool))
        return (ahead & self.candidates[None, :]).sum(axis=1)

    def best(self, scores: Array, count: ArrayLike = 1) -> Bool[Array, " answer"]:
        """The `count` candidates with the highest scores."""
        return self.candidates & (self.rank(scores) < count)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Proposal(State):
    """The same problem, with what the pass gave at its candidates.

    Attributes:
      token: the token that each candidate would get, and elsewhere the answer's.
      log_odds: log p / (1 - p) of that token, untempered; for a visible one, when it was revealed.
        Rank by it: `confidence` rounds to 1, and ties then decode from left to right.
      logits: (answer, vocab), -inf for the tokens that no answer holds.
    """

    token: Int[Array, " answer"]
    log_odds: Float[Array, " answer"]
    logits: Float[Array, "answer vocab"]

    @property
    def confidence(self) -> Float[Array, " answer"]:
        return jax.nn.sigmoid(self.log_odds)

    @property
    def log_probs(self) -> Float[Array, "answer vocab"]:
        """Unlike `log_softmax`, it does not round the highest to 0."""
        shifted = self.logits - self.logits.max(axis=1, keepdims=True)
        is_top = jax.nn.one_hot(shifted.argmax(axis=1), shifted.shape[1], dtype=bool)
        return shifted - jnp.log1p(jnp.exp(shifted).sum(axis=1, where=~is_top, keepdims=True))

    @property
    def log_entropy(self) -> Float[Array, " answer"]:
        """The entropy's logarithm, which still ranks where the entropy would round to 0."""
        log_probs = self.log_probs
        terms = jnp.where(jnp.isneginf(log_probs), -jnp.inf, log_probs + jnp.log(-log_probs))
        return jax.nn.logsumexp(terms, axis=1)

    @property
    def entropy(self) -> Float[Array, " answer"]:
        """In nats."""
        return jnp.exp(self.log_entropy)
