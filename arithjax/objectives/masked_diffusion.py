"""Masked diffusion (MDM): predict masked answer tokens, and decode by unmasking them in turn."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.config.schema import Config
from arithjax.models.layers import Params
from arithjax.models.table import Table
from arithjax.models.tap import NO_TAP, Rows, Tap
from arithjax.objectives.base import Decoded, cross_entropy
from arithjax.objectives.masking import draw_masks, random_ranks, ranks
from arithjax.objectives.single_stack import SingleStack
from arithjax.tasks import Problems, Task
from arithjax.tasks.format import Choices
from arithjax.tasks.tokens import MASK


def _confidence(probs: Array) -> Array:
    return probs.max(axis=0)


def _margin(probs: Array) -> Array:
    is_best = jax.nn.one_hot(probs.argmax(axis=0), len(probs), axis=0, dtype=bool)
    return probs.max(axis=0) - jnp.where(is_best, 0, probs).max(axis=0)


def _negative_entropy(probs: Array) -> Array:
    return -jax.scipy.special.entr(probs).sum(axis=0)


# Decoders that fill the position of highest certainty next, from probabilities (vocab, ...).
CERTAINTY = {"confidence": _confidence, "margin": _margin, "entropy": _negative_entropy}


class MaskedDiffusion(SingleStack):
    causal = False
    decoders = ("random", "left_to_right", "right_to_left", *CERTAINTY)

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.first_prediction = self.answer_start
        self.mask = self.format.vocabulary[MASK]

    def table(self, answer_choices: Choices) -> Table:
        masks = [(self.answer_start + index, self.mask) for index in range(len(answer_choices))]
        return self.table_of(self.entries(answer_choices), masks)

    def default_input(self, answer: np.ndarray) -> np.ndarray:
        # A visible lower digit would give the carry away.
        return np.full_like(answer, self.mask)

    def loss(self, params: Params, batch: Problems, key: PRNGKeyArray) -> Float[Array, ""]:
        masked, weight, rows = draw_masks(key, batch.answer.shape, self.config.objective.masking)
        tokens = self.sequence(batch.prompt, jnp.where(masked, self.mask, batch.answer))
        example, index = jnp.nonzero(masked, size=rows)
        read = self.reader(params, self.task.answer_choices, batch.size, rows)
        logits = read(tokens)(Rows(example, self.answer_start + index))
        weights = jnp.where(jnp.arange(rows) < masked.sum(), weight[example], 0)
        return cross_entropy(logits, batch.answer[example, index], weights)

    def decode(
        self, params: Params, prompt: Array, key: PRNGKeyArray, decoder: str, tap: Tap = NO_TAP
    ) -> Decoded:
        batch, length = len(prompt), self.format.answer_length
        per_step = min(self.config.objective.tokens_per_step, length)
        steps = -(-length // per_step)
        # An order that is known beforehand needs the logits of only the next positions.
        width = length if decoder in CERTAINTY else per_step
        read = self.reader(params, self.decoded_choices, batch, batch * width, tap)
        examples = np.arange(batch)[:, None]

        def unmask(state: Decoded, step: Array) -> tuple[Decoded, None]:
            masked, left = state.answer == self.mask, length - step * per_step
            index = _candidates(key, decoder, masked, step * per_step, width)
            logits_of = read(self.sequence(prompt, state.answer))

            def score(column: Array, probs: Array) -> Array:
                logits = logits_of(Rows(examples[:, 0], self.answer_start + index[:, column]))
                return probs.at[:, :, column].set(jnp.exp(self.answer_log_probs(logits)))

            # A candidate at a time, so that the table path does no work for filled positions.
            unscored = jnp.zeros((self.vocab_size, batch, width), state.confidence.dtype)
            probs = jax.lax.fori_loop(0, left if decoder in CERTAINTY else width, score, unscored)
            fill = masked[examples, index]
            if decoder in CERTAINTY:
                fill &= ranks(jnp.where(fill, -CERTAINTY[decoder](probs), jnp.inf)) < per_step
            target = jnp.where(fill, index, length)

            def write(old: Array, new: Array) -> Array:
                return old.at[examples, target].set(new.astype(old.dtype), mode="drop")

            return Decoded(
                *map(write, state, (probs.argmax(axis=0), step, _confidence(probs)))
            ), None

        blank = jnp.zeros((batch, length), prompt.dtype)
        start = Decoded(blank + self.mask, blank, blank.astype(jnp.float32))
        return jax.lax.scan(unmask, start, jnp.arange(steps))[0]


def _candidates(key: PRNGKeyArray, decoder: str, masked: Array, filled: Array, width: int) -> Array:
    """The `width` answer positions that may be filled next, once `filled` have been."""
    if decoder in CERTAINTY:
        return jnp.argsort(~masked, axis=1, stable=True)
    batch, length = masked.shape
    order = jnp.tile(jnp.arange(length), (batch, 1))
    if decoder == "random":
        order = random_ranks(key, (batch, length))
    if decoder == "right_to_left":
        order = order[:, ::-1]
    # A slice that would run past the end is moved back, onto positions already filled.
    return jax.lax.dynamic_slice_in_dim(order, filled, width, axis=1)
