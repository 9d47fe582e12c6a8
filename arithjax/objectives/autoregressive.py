"""Next-token prediction (AR), with teacher forcing."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from arithjax.errors import InputError
from arithjax.models.hooks import Rows
from arithjax.models.kernels import Plan
from arithjax.models.layout import Layout
from arithjax.models.network import BoundModel
from arithjax.objectives.base import (
    PaperObjective,
    cross_entropy,
    joined,
    shares_of_first,
    weighted_sum,
)
from arithjax.objectives.chunks import by_chunks
from arithjax.objectives.decoding import solved_greedily
from arithjax.objectives.slices import split_into_slices, sum_over_slices
from arithjax.tasks.tokens import Problems

# Chunks that are this many times smaller stay in a CPU's cache. They change no result here, since
# nothing is drawn.
_SMALLER_FOR_A_CACHE = 8


class Autoregressive(PaperObjective):
    name = "ar"
    causal = True

    def __post_init__(self) -> None:
        if self.masking != "count" or self.tokens_per_step != 1:
            raise InputError(
                "objective.masking and objective.tokens_per_step are only for objective.name=mdm."
            )

    def weighted_loss(
        self, model: BoundModel, batch: Problems, key: PRNGKeyArray, weights: Array | None
    ) -> Float[Array, ""]:
        layout = model.layout
        first = self._first_position(layout)
        targets = layout.targets(*batch)[:, first:].T
        plan = _plan_for(model, targets, first)
        positions = plan.positions
        logits_at = model.reader(batch.prompt, plan)(batch.answer)
        counted = ~layout.spec.vocabulary.is_padding(targets)
        token_weights = counted if weights is None else counted * weights[None]
        token_weights = token_weights / token_weights.sum()

        count = min(model.slice_count(plan), batch.size)
        if count == 1:
            # None asks for every row, that is, every (example, position) pair of the plan.
            losses = cross_entropy(logits_at(None), targets.ravel())
            return weighted_sum(losses, token_weights.ravel())

        examples = split_into_slices(jnp.arange(batch.size), count)
        targets = split_into_slices(targets, count)
        token_weights = split_into_slices(token_weights, count)
        # Every slice has the same positions, which the fast path can then treat as constants.
        position = np.repeat(positions, examples.shape[1])

        def loss_of_slice(index: Array) -> Array:
            logits = logits_at(Rows(jnp.tile(examples[index], len(positions)), position))
            losses = cross_entropy(logits, targets[index].ravel())
            return weighted_sum(losses, token_weights[index].ravel())

        return sum_over_slices(loss_of_slice, count)

    def scores(
        self,
        model: BoundModel,
        trained: Problems,
        tested: Problems,
        count: Array,
        keys: tuple[PRNGKeyArray, PRNGKeyArray],
    ) -> tuple[Bool[Array, " problem"], Float[Array, ""]]:
        """Takes the accuracies and the loss from the same logits, where they read the same."""
        layout = model.layout
        is_usual = self.takes_weights and self.is_teacher_forced and self.loss_span == "answer"
        if not is_usual or not self.is_scored_by_token(layout):
            return super().scores(model, trained, tested, count, keys)

        def of_chunk(problems: Problems) -> tuple[Array, Array]:
            """Returns which problems are solved, and each one's loss summed over its tokens."""
            targets = layout.targets(*problems)[:, layout.first_prediction :].T
            plan = _plan_for(model, targets, layout.first_prediction)
            logits = model.reader(problems.prompt, plan)(problems.answer)(None)
            losses = cross_entropy(logits, targets.ravel()).reshape(targets.shape)
            sums = jnp.where(layout.spec.vocabulary.is_padding(targets), 0, losses).sum(axis=0)
            # The loss may also read a closing <eos>, which is no part of the answer.
            return solved_greedily(model, problems, logits[: problems.answer.size]), sums

        most = layout.most_at_once
        if model.network.precision.platform == "cpu":
            most = max(most // _SMALLER_FOR_A_CACHE, 1)
        solved, sums = by_chunks(of_chunk, most, joined(trained, tested))
        shares = shares_of_first(tested.size, count)
        tokens = shares * self.problem_weights(model, tested)
        return solved, (shares * sums[trained.size :]).sum() / tokens.sum()

    def problem_weights(self, model: BoundModel, batch: Problems) -> Float[Array, " batch"]:
        """The loss is a mean over tokens, so a problem counts by how many it has."""
        layout = model.layout
        targets = layout.targets(*batch)[:, self._first_position(layout) :]
        return (~layout.spec.vocabulary.is_padding(targets)).sum(axis=1, dtype=jnp.float32)

    def _first_position(self, layout: Layout) -> int:
        """Returns the first position whose prediction counts in the loss."""
        if self.loss_span == "answer":
            return layout.first_prediction
        if not layout.first_prediction:
            raise InputError(
                "objective.loss_span=sequence needs the prompt and the answer in the same stack. "
                "With an encoder-decoder, use objective.loss_span=answer."
            )
        return 0


def _plan_for(model: BoundModel, targets: Int[Array, "position batch"], first: int) -> Plan:
    """Returns the plan that reads a row for each of `targets`, which start at position `first`."""
    positions = range(first, first + len(targets))
    return Plan(targets.shape[1], positions, targets.size, model.network.task.answer_choices)
