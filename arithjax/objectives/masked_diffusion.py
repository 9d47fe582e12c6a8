"""Masked diffusion (MDM): predict the answer tokens that the forward process has masked."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.errors import InputError
from arithjax.models.hooks import Rows
from arithjax.models.kernels import Plan
from arithjax.models.network import BoundModel
from arithjax.objectives.base import PaperObjective, cross_entropy
from arithjax.objectives.masking import Masks, draw_masks
from arithjax.tasks.tokens import Problems


class MaskedDiffusion(PaperObjective):
    name = "mdm"
    causal = False

    def __post_init__(self) -> None:
        if self.loss_span == "sequence":
            raise InputError("objective.loss_span=sequence is only for objective.name=ar.")

    def weighted_loss(
        self, model: BoundModel, batch: Problems, key: PRNGKeyArray, weights: Array | None
    ) -> Float[Array, ""]:
        layout, answer = model.layout, jnp.asarray(batch.answer)
        masked, weight, rows = self.masks(key, answer.shape)
        example, index = jnp.nonzero(masked, size=rows)
        choices = model.network.task.answer_choices
        read = model.reader(
            batch.prompt, Plan(batch.size, layout.answer_positions, rows, choices, True)
        )
        logits = read(jnp.where(masked, model.mask, answer))(
            Rows(example, layout.first_prediction + index)
        )
        weight = weight if weights is None else weight * weights
        by_row = jnp.where(jnp.arange(rows) < masked.sum(), weight[example], 0)
        return (by_row * cross_entropy(logits, answer[example, index])).sum()

    def masks(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Masks:
        return draw_masks(key, shape, self.masking)
