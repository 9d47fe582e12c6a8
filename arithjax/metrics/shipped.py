"""The metrics that arithjax ships, written as a user's is."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from arithjax.metrics.base import Measured, Metric
from arithjax.metrics.curvature import top_eigenvalue, trained_weights
from arithjax.objectives.base import cross_entropy
from arithjax.tasks.tokens import Problems


class SlotLoss(Metric):
    """Each slot's cross-entropy: after the true tokens before it, or with all of them hidden."""

    name = "slot_loss"

    def measure(self, model: Measured, batch: Problems, key: PRNGKeyArray) -> dict[str, Array]:
        layout, (prompt, answer) = model.network.layout, batch
        spec, is_forced = layout.spec, model.config.objective.is_teacher_forced
        logits = model.logits(prompt, answer if is_forced else jnp.full_like(answer, layout.blank))
        losses = jax.vmap(cross_entropy)(logits, answer)
        position, start = np.arange(spec.answer_length)[None], spec.graded_start(answer)[:, None]
        # The scratchpad's slots, and then the answer's.
        index = jnp.where(position < start, position, spec.scratchpad_length + position - start)
        counted = ~spec.vocabulary.is_padding(answer)
        total, count = (
            jnp.bincount(index.ravel(), x.ravel(), length=spec.answer_length)
            for x in (jnp.where(counted, losses, 0), counted.astype(losses.dtype))
        )
        notes = (f"scratchpad_{slot}" for slot in range(spec.scratchpad_length))
        return dict(zip([*notes, *map(str, range(spec.graded_length))], total / count, strict=True))


class Sharpness(Metric):
    """The top eigenvalue of the loss's Hessian, in the weights that train."""

    name = "sharpness"

    def measure(self, model: Measured, batch: Problems, key: PRNGKeyArray) -> Array:
        weights, params_of = trained_weights(model.config, model.params)
        return top_eigenvalue(lambda x: model.loss(batch, params=params_of(x)), weights, key)
