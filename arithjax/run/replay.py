"""A masked-diffusion model's activations as they were while it decoded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arithjax.errors import InputError
from arithjax.models.hooks import position_axis
from arithjax.objectives import Decoded
from arithjax.run.queries import Batch, Observe
from arithjax.tasks.tokens import MASK


def as_unmasked(
    observe: Callable[[Any], list[np.ndarray]], decoded: Decoded, query: Observe, batch: Batch
) -> list[np.ndarray]:
    """Each answer position at the step that filled it, and all others at the first step.

    Args:
      observe: gives `query`'s activations for the tokens in the answer's place.
    """
    if query.pooled:
        raise InputError(
            'pooled and answer_input="decoded" do not go together for masked diffusion.'
        )
    layout = query.network.layout
    mask, filled_at = (
        layout.format.vocabulary[MASK],
        np.zeros((*decoded.order.shape[:2], layout.length), int),
    )
    filled_at[..., layout.answer_positions] = decoded.order
    as_read = np.arange(layout.length) + layout.shift(batch.prompt)[..., None]
    filled_at = np.take_along_axis(filled_at, as_read % layout.length, axis=2)
    if query.digit is not None:
        at = np.take_along_axis(filled_at, batch.positions[query.digit][..., None], axis=2)
        return observe(np.where(decoded.order < at, decoded.answer, mask))

    values = observe(np.full_like(decoded.answer, mask))
    for step in range(1, decoded.order.max() + 1):
        later = observe(np.where(decoded.order < step, decoded.answer, mask))
        for name, whole, part in zip(query.names, values, later, strict=True):
            whole, part = (np.moveaxis(x, 2 + position_axis(name), 2) for x in (whole, part))
            whole[filled_at == step] = part[filled_at == step]
    return values
