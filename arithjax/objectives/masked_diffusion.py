"""Masked diffusion (MDM): predict the tokens that the forward process has masked."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.models.hooks import Rows
from arithjax.models.kernels import Plan
from arithjax.models.layout import SingleStack
from arithjax.models.network import BoundModel
from arithjax.objectives.base import PaperObjective, cross_entropy, weighted_sum
from arithjax.objectives.masking import Masks, among, draw_masks
from arithjax.objectives.slices import split_into_slices, sum_over_slices
from arithjax.tasks.tokens import Problems


class MaskedDiffusion(PaperObjective):
    name = "mdm"
    causal = False

    def weighted_loss(
        self, model: BoundModel, batch: Problems, key: PRNGKeyArray, weights: Array | None
    ) -> Float[Array, ""]:
        layout = model.layout
        assert isinstance(layout, SingleStack)
        prompt, answer = map(jnp.asarray, batch)
        if self.loss_span == "sequence":
            masks = self._masks_of_sequences(key, layout, prompt)
            in_prompt, in_answer = jnp.split(masks.masked, [prompt.shape[1]], axis=1)
            masked_prompt = jnp.where(in_prompt, model.mask, prompt)
            # The marks <bos>, <eoi> and <eos> are never masked.
            is_masked = layout.arrange(prompt, in_prompt, in_answer, marks=(0, 0, 0))
            positions = range(layout.answer_positions.stop)
            targets = layout.tokens(prompt, answer)
        else:
            masks = self.masks(key, answer.shape)
            is_masked = in_answer = masks.masked
            masked_prompt = None
            positions = layout.answer_positions
            targets = answer

        # A row is one masked token. Rows of weight 0 fill their number up to a static size.
        rows = masks.most_masked
        example, column = jnp.nonzero(is_masked, size=rows)
        example_weights = masks.weight if weights is None else masks.weight * weights
        row_weights = jnp.where(jnp.arange(rows) < is_masked.sum(), example_weights[example], 0)

        plan = Plan(batch.size, positions, rows, model.network.task.answer_choices, masked=True)
        masked_answer = jnp.where(in_answer, model.mask, answer)
        logits_at = model.reader(batch.prompt, plan, masked_prompt)(masked_answer)

        count = model.slice_count(plan)
        examples = split_into_slices(example, count)
        columns = split_into_slices(column, count)
        row_weights = split_into_slices(row_weights, count)

        def loss_of_slice(index: Array) -> Array:
            logits = logits_at(Rows(examples[index], positions.start + columns[index]))
            losses = cross_entropy(logits, targets[examples[index], columns[index]])
            return weighted_sum(losses, row_weights[index])

        return sum_over_slices(loss_of_slice, count)

    def masks(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Masks:
        return draw_masks(key, shape, self.masking)

    def _masks_of_sequences(self, key: PRNGKeyArray, layout: SingleStack, prompt: Array) -> Masks:
        """Draws masks over the prompt and the answer. Hidden padding is never masked."""
        spec = layout.spec
        shape = len(prompt), spec.prompt_length + spec.answer_length
        if not spec.hides_padding:
            return draw_masks(key, shape, self.masking)
        in_answer = np.arange(spec.answer_length)[None] < spec.answer_extent(prompt)[:, None]
        maskable = jnp.hstack([~spec.vocabulary.is_padding(prompt), in_answer])
        return among(draw_masks(key, shape, self.masking), maskable, self.masking)
