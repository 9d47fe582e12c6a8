"""Next-token prediction (AR), with teacher forcing."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.errors import InputError
from arithjax.models.kernels import Plan
from arithjax.models.network import BoundModel
from arithjax.objectives.base import PaperObjective, cross_entropy
from arithjax.tasks.tokens import Problems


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
        layout, whole = model.layout, self.loss_span == "sequence"
        if whole and not layout.first_prediction:
            raise InputError("objective.loss_span=sequence needs the prompt in the same stack.")
        first = 0 if whole else layout.first_prediction
        targets = layout.targets(*batch)[:, first:].T
        positions = range(first, first + len(targets))
        plan = Plan(batch.size, positions, targets.size, model.network.task.answer_choices)
        losses = cross_entropy(
            model.reader(batch.prompt, plan)(batch.answer)(None), targets.ravel()
        )
        counted = ~layout.spec.vocabulary.is_padding(targets.ravel())
        if weights is None:
            return losses.mean(where=counted)
        return jnp.average(losses, weights=counted * jnp.tile(weights, len(targets)))
