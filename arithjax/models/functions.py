"""Activations, norms, dropout and positions, for the Flax model and every kernel."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from arithjax.models.precision import widen
from arithjax.models.settings import TransformerSettings
from arithjax.tasks.hashing import mix

Params = dict[str, Any]

NORM_EPS = 1e-5
# Finite, so that a row with nothing to attend to gives no NaN.
MASK_VALUE = -1e30
WAVELENGTH_BASE = 10_000


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's goes through erfc, which is slower than erf on a CPU."""
    wide = widen(x)
    return (wide * (0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": gelu,
    "silu": jax.nn.silu,
}


def standardize(x: Array, axis: int, centred: bool) -> tuple[Array, Array]:
    """LayerNorm, or unless `centred` RMSNorm, without its scale and bias, in float32; and the
    factor that it applied."""
    wide = widen(x) - widen(x).mean(axis, keepdims=True) if centred else widen(x)
    factor = jax.lax.rsqrt(jnp.square(wide).mean(axis, keepdims=True) + NORM_EPS)
    return wide * factor, factor


def dropout(x: Array, rate: float, key: Array, example: Any, position: Any, axis: int) -> Array:
    """Each entry's fate is a hash of the key, its row and its feature, so that every layout of the
    same activation drops the same ones. `example` and `position` broadcast over `x`'s rows."""
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    row = mix(mix(first + jnp.uint32(example)) + jnp.uint32(position))
    feature = mix(second + jnp.arange(x.shape[axis], dtype=jnp.uint32))
    others = [other for other in range(x.ndim) if other != axis % x.ndim]
    draw = mix(jnp.expand_dims(row, axis) + jnp.expand_dims(feature, others))
    return jnp.where(draw >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def position_table(
    config: TransformerSettings, embed: Params, length: int
) -> Float[Array, "id model"]:
    """What is added to the token embeddings for each position id."""
    if config.takes_ids:
        return jnp.asarray(embed["position"])
    if config.positions == "learned":
        return jnp.asarray(embed["position"][:length])
    width, dtype = embed["token"].shape[1], embed["token"].dtype
    if config.positions != "sinusoidal":
        return jnp.zeros((length, width), dtype)
    feature = np.arange(width)
    angle = np.arange(length)[:, None] / WAVELENGTH_BASE ** (feature // 2 * 2 / width)
    return jnp.asarray(np.where(feature % 2, np.cos(angle), np.sin(angle)), dtype)


def rotate(
    config: TransformerSettings, x: Array, positions: Any, length: int, axes: tuple[int, int]
) -> Array:
    """Turns queries or keys by their positions, if those are rotary. Channel i pairs with
    i + half. `positions` are below `length`; `axes` are those of `x`'s positions and channels."""
    if config.positions != "rotary":
        return x
    first, second = jnp.split(widen(x), 2, axes[1])
    half = first.shape[axes[1]]
    angle = np.arange(length)[:, None] / WAVELENGTH_BASE ** (np.arange(half) / half)
    angle = angle.reshape(*angle.shape, *[1] * (x.ndim - 2))
    cos, sin = (
        jnp.moveaxis(jnp.asarray(wave(angle), first.dtype)[positions], (0, 1), axes)
        for wave in (np.cos, np.sin)
    )
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, axes[1]).astype(x.dtype)
