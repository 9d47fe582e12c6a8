"""The forward process of masked diffusion: which tokens are hidden, and what each weighs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

# Keeps the 1/t weight finite.
_LOWEST_RATE = 1e-3


class Masks(NamedTuple):
    """`weight` is that of each of an example's masked tokens; at most `most_masked` are masked."""

    masked: Bool[Array, "batch answer"]
    weight: Float[Array, " batch"]
    most_masked: int


def draw_masks(key: PRNGKeyArray, shape: tuple[int, ...], masking: str) -> Masks:
    batch, length = shape
    if masking == "count":
        return _by_count(key, batch, length)
    rate_key, mask_key = jax.random.split(key)
    rate = jax.random.uniform(rate_key, (batch,), jnp.float32, _LOWEST_RATE)
    masked = jax.random.uniform(mask_key, (batch, length), jnp.float32) < rate[:, None]
    if masking == "independent":
        return Masks(masked, 1 / (rate * batch * length), batch * length)
    return Masks(
        masked, jnp.ones(batch, jnp.float32) / jnp.maximum(masked.sum(), 1), batch * length
    )


def among(masks: Masks, maskable: Bool[Array, "batch position"], masking: str) -> Masks:
    """As if they had been drawn over the `maskable` positions alone. A count that is uniform over
    all positions is so over any part of them too, where it may be 0."""
    masked = masks.masked & maskable
    count = masked.sum(axis=1)
    if masking == "independent":
        weight = masks.weight * maskable.shape[1] / maskable.sum(axis=1)
    elif masking == "count":
        # A short problem more often has none, and makes up for that when it has some.
        batch, length = maskable.shape
        none = ((length + 1) / (maskable.sum(axis=1) + 1) - 1) / length
        weight = 1 / (jnp.maximum(count, 1) * batch * (1 - none))
    else:
        weight = jnp.ones(len(count)) / jnp.maximum(count.sum(), 1)
    return Masks(masked, weight, masks.most_masked)


def _by_count(key: PRNGKeyArray, batch: int, length: int) -> Masks:
    """Mask counts 1..length, spread evenly over the batch, so that their sum is static.

    Batches arrive shuffled, so every example's count is uniform.
    """
    count_key, mask_key = jax.random.split(key)
    rounds, leftover = divmod(batch, length)
    even = np.tile(np.arange(1, length + 1, dtype=np.int32), rounds)
    extra = jax.random.randint(count_key, (leftover,), 1, length + 1, jnp.int32)
    count = jnp.concatenate([even, extra])
    masked = _ranks(jax.random.uniform(mask_key, (batch, length), jnp.float32)) < count[:, None]
    return Masks(masked, 1 / (count * batch), int(even.sum()) + leftover * length)


def _ranks(values: Array) -> Array:
    """Each value's rank in its row, lowest first; ties go to the left. Rows are short, so
    comparing all pairs beats sorting."""
    mine, other = values[:, :, None], values[:, None, :]
    earlier = np.tri(values.shape[1], k=-1, dtype=bool)[None]
    return ((other < mine) | ((other == mine) & earlier)).sum(axis=2)
