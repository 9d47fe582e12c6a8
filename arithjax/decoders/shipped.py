"""The decoders that arithjax ships, written as a user's is."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from arithjax.config.fields import bounded
from arithjax.decoders.base import Decoder
from arithjax.decoders.state import Proposal, State
from arithjax.tasks.tokens import MAX_LENGTH


class Order(Decoder):
    """Reveals the same number of tokens in each pass."""

    tokens_per_step: int = bounded(1, 1, 4096)


class Random(Order):
    name = "random"

    def candidates(self, state: State) -> Array:
        return state.best(-state.random_rank, self.tokens_per_step)


class LeftToRight(Order):
    name = "left_to_right"

    def candidates(self, state: State) -> Array:
        return state.best(-state.position, self.tokens_per_step)


class RightToLeft(Order):
    name = "right_to_left"

    def candidates(self, state: State) -> Array:
        return state.best(state.position, self.tokens_per_step)


class Confidence(Order):
    name = "confidence"

    def reveal(self, proposal: Proposal) -> Array:
        return proposal.best(proposal.log_odds, self.tokens_per_step)


class Margin(Order):
    """By how far a token's probability is above its best rival's."""

    name = "margin"

    def reveal(self, proposal: Proposal) -> Array:
        log_probs = proposal.log_probs
        is_own = jax.nn.one_hot(proposal.token, log_probs.shape[1], dtype=bool)
        rival = jnp.where(is_own, -jnp.inf, log_probs).max(axis=1)
        # log(1 - margin), since the margin itself rounds to 1.
        shortfall = jnp.logaddexp(jax.nn.log_sigmoid(-proposal.log_odds), rival)
        return proposal.best(-shortfall, self.tokens_per_step)


class Entropy(Order):
    name = "entropy"

    def reveal(self, proposal: Proposal) -> Array:
        return proposal.best(-proposal.log_entropy, self.tokens_per_step)


class Threshold(Decoder):
    """Fast-dLLM's: every token with a probability of at least `level`."""

    name = "threshold"
    sweep: ClassVar = {"level": (0.3, 0.5, 0.7, 0.9, 0.99)}

    level: float = bounded(0.9, 0, 1)

    def reveal(self, proposal: Proposal) -> Array:
        return proposal.log_odds >= jax.scipy.special.logit(self.level)


class EntropyBound(Decoder):
    """The most confident tokens, while their entropies, less the largest, sum to at most `gamma`
    nats."""

    name = "entropy_bound"
    sweep: ClassVar = {"gamma": (0.01, 0.1, 0.3, 1.0, 3.0)}

    gamma: float = bounded(0.1, 0, 10_000)

    def reveal(self, proposal: Proposal) -> Array:
        rank = proposal.rank(proposal.log_odds)
        so_far = (rank[None, :] <= rank[:, None]) & proposal.candidates[None, :]
        entropies = jnp.where(so_far, proposal.entropy[None, :], 0)
        return entropies.sum(axis=1) - entropies.max(axis=1) <= self.gamma


class Remasking(Decoder):
    """ReMDM: at each step, a visible token is masked again with probability at most `eta`, and
    more are revealed to make up for it. With `eta=0` it is masked diffusion's plain sampler."""

    name = "remasking"
    sweep: ClassVar = {"steps_per_token": (0.25, 0.5, 1.0, 2.0)}

    eta: float = bounded(0.25, 0, 1)
    steps_per_token: float = bounded(2.0, 0, 64)

    def step_count(self, state: State) -> Array:
        return jnp.maximum(jnp.round(self.steps_per_token * state.writable.sum()), 1)

    def candidates(self, state: State) -> Array:
        return self._draws(state) < self._rates(state)[0]

    def remask(self, proposal: Proposal) -> Array:
        return self._draws(proposal) < self._rates(proposal)[1]

    def _draws(self, state: State) -> Array:
        """A position is either masked or visible, so one draw decides both."""
        return jax.random.uniform(state.key, state.answer.shape)

    def _rates(self, state: State) -> tuple[Array, Array]:
        """Of revealing and of remasking. The visible share then rises evenly from 0 to 1."""
        steps = self.step_count(state)
        now, then = state.step / steps, (state.step + 1) / steps
        sigma = jnp.where(now > 0, jnp.minimum(self.eta, (1 - then) / now), 0)
        return (then - (1 - sigma) * now) / (1 - now), sigma


class Blocks(Confidence):
    """Finishes blocks of `size` tokens from left to right, each by confidence."""

    name = "blocks"

    size: int = bounded(4, 1, MAX_LENGTH)

    def candidates(self, state: State) -> Array:
        block = state.position // self.size
        return block == block[state.masked.argmax()]


FIXED = (Random, LeftToRight, RightToLeft)
BY_CERTAINTY = (Confidence, Margin, Entropy)
ORDERS = tuple(x.name for x in (*FIXED, *BY_CERTAINTY))
NAMES = (*ORDERS, *(x.name for x in (Threshold, EntropyBound, Remasking, Blocks)))
