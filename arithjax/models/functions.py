"""The activation, norm and positions, which the Flax model and every kernel take from here."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from arithjax.config.schema import TransformerConfig
from arithjax.models.precision import widen

Params = dict[str, Any]

NORM_EPS = 1e-5
# Finite, so that a row with nothing to attend to gives no NaN.
MASK_VALUE = -1e30
WAVELENGTH_BASE = 10_000


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its gradient reads the output, which is kept anyway, so the input need not be."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's goes through erfc, which is slower than erf on a CPU."""
    wide = widen(x)
    return (wide * (0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "gelu": gelu,
    "silu": jax.nn.silu,
}


def activate(config: TransformerConfig, x: Array) -> Array:
    return ACTIVATIONS[config.activation](x)


def standardize(x: Array, axis: int) -> tuple[Array, Array]:
    """LayerNorm without its scale and bias, in float32; and the factor that it applied."""
    centered = widen(x) - widen(x).mean(axis, keepdims=True)
    factor = jax.lax.rsqrt(jnp.square(centered).mean(axis, keepdims=True) + NORM_EPS)
    return centered * factor, factor


def position_table(
    config: TransformerConfig, embed: Params, length: int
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
    config: TransformerConfig, x: Array, positions: Any, length: int, axes: tuple[int, int]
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
