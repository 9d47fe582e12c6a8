"""Masked diffusion (MDM): predict the tokens that the forward process has masked."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.models.hooks import Rows
from arithjax.models.kernels import Plan
from arithjax.models.layout import SingleStack
from arithjax.models.network import BoundModel
from arithjax.objectives.base import PaperObjective, cross_entropy
from arithjax.objectives.masking import Masks, among, draw_masks
from arithjax.objectives.slices import in_slices, sum_over_slices
from arithjax.tasks.tokens import Problems


class MaskedDiffusion(PaperObjective):
    name = "mdm"
    causal = False

    def weighted_loss(
        self, model: BoundModel, batch: Problems, key: PRNGKeyArray, weights: Array | None
    ) -> Float[Array, ""]:
        layout, (prompt, answer) = model.layout, map(jnp.asarray, batch)
        assert isinstance(layout, SingleStack)
        if self.loss_span == "sequence":
            masked, weight, rows = self._masks_of_sequences(key, layout, prompt)
            of_prompt, of_answer = jnp.split(masked, [prompt.shape[1]], axis=1)
            shown = jnp.where(of_prompt, model.mask, prompt)
            masked = layout.arrange(prompt, of_prompt, of_answer, marks=(0, 0, 0))
            positions, targets = range(layout.answer_positions.stop), layout.tokens(prompt, answer)
        else:
            masked, weight, rows = self.masks(key, answer.shape)
            shown, of_answer, positions, targets = None, masked, layout.answer_positions, answer
        example, index = jnp.nonzero(masked, size=rows)
        plan = Plan(batch.size, positions, rows, model.network.task.answer_choices, True)
        read = model.reader(batch.prompt, plan, shown)(jnp.where(of_answer, model.mask, answer))
        weight = weight if weights is None else weight * weights
        by_row = jnp.where(jnp.arange(rows) < masked.sum(), weight[example], 0)

        count = model.slice_count(plan)
        examples = in_slices(example, count)
        places = in_slices(index, count)
        shares = in_slices(by_row, count)

        def loss_of_slice(number: Array) -> Array:
            logits = read(Rows(examples[number], positions.start + places[number]))
            losses = cross_entropy(logits, targets[examples[number], places[number]])
            return (shares[number] * losses).sum()

        return sum_over_slices(loss_of_slice, count)

    def masks(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Masks:
        return draw_masks(key, shape, self.masking)

    def _masks_of_sequences(self, key: PRNGKeyArray, layout: SingleStack, prompt: Array) -> Masks:
        """Over the prompt and then the answer, but for the padding that no position reads."""
        spec = layout.spec
        shape = len(prompt), spec.prompt_length + spec.answer_length
        if not spec.hides_padding:
            return draw_masks(key, shape, self.masking)
        in_answer = np.arange(spec.answer_length)[None] < spec.answer_extent(prompt)[:, None]
        maskable = jnp.hstack([~spec.vocabulary.is_padding(prompt), in_answer])
        return among(draw_masks(key, shape, self.masking), maskable, self.masking)
