"""Attention for the general kernel, on arrays of shape (head, channel, position, batch)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from arithjax.models.functions import MASK_VALUE
from arithjax.models.kernels import tiles
from arithjax.models.kernels.visibility import Visibility
from arithjax.models.precision import Precision, widen

# A CPU takes elementwise work along the batch, in place of thousands of tiny matmuls, if
# channels x queries x keys is at most this.
_MOST_ELEMENTWISE = 4096


def by_head(x: Array, heads: int) -> Float[Array, "head channel position batch"]:
    return x.reshape(heads, -1, *x.shape[1:])


def attend(
    precision: Precision,
    q: Float[Array, "head channel query batch"],
    k: Float[Array, "head channel key batch"],
    v: Float[Array, "head channel key batch"],
    visibility: Visibility,
) -> Float[Array, "head channel query batch"]:
    """Returns the mixed values, as a stored activation."""
    inner = precision.in_attention
    q, k, v = (inner.store(widen(x)) for x in (q, k, v))
    return precision.store(_attend_by_shape(inner, q, k, v, visibility))


def _attend_by_shape(
    precision: Precision, q: Array, k: Array, v: Array, visibility: Visibility
) -> Array:
    """Attends by the method that suits the shapes: tiles, elementwise work or plain matmuls."""
    if tiles.pay_off(visibility):
        return tiles.attend(precision, q, k, v, visibility)
    channels = q.shape[1]
    attention_mask = visibility.mask()
    if precision.platform == "cpu" and channels * q.shape[2] * k.shape[2] <= _MOST_ELEMENTWISE:
        scores = _dot_channels(q, k) * channels**-0.5
        pattern = jax.nn.softmax(jnp.where(attention_mask[None], scores, MASK_VALUE), axis=1)
        return _mix(pattern, v)
    q, k, v = (x.transpose(0, 3, 2, 1) for x in (q, k, v))
    scores = precision.matmul("hbqc,hbkc->hbqk", q, k, wide=True) * channels**-0.5
    pattern = jax.nn.softmax(jnp.where(attention_mask.T[None], scores, MASK_VALUE))
    return precision.matmul("hbqk,hbkc->hbqc", pattern, v).transpose(0, 3, 2, 1)


# `_dot_channels` and `_mix` use loops, since XLA fuses a plain sum with the operations around it
# and then cannot vectorize it.
@jax.custom_vjp
def _dot_channels(
    q: Float[Array, "head channel query batch"], k: Float[Array, "head channel key batch"]
) -> Float[Array, "head key query batch"]:
    def add_channel(channel: Array, total: Array) -> Array:
        return total + q[:, channel, None] * k[:, channel, :, None]

    zeros = jnp.zeros((len(q), k.shape[2], *q.shape[2:]), q.dtype)
    return jax.lax.fori_loop(0, q.shape[1], add_channel, zeros)


@jax.custom_vjp
def _mix(
    weights: Float[Array, "head key query batch"], v: Float[Array, "head channel key batch"]
) -> Float[Array, "head channel query batch"]:
    def add_key(key: Array, total: Array) -> Array:
        return total + weights[:, None, key] * v[:, :, key, None]

    zeros = jnp.zeros((*v.shape[:2], *weights.shape[2:]), v.dtype)
    return jax.lax.fori_loop(0, v.shape[2], add_key, zeros)


# The gradients are written with `_dot_channels` and `_mix` too, so that they are as fast.
_dot_channels.defvjp(
    lambda q, k: (_dot_channels(q, k), (q, k)),
    lambda qk, grad: (_mix(grad, qk[1]), _mix(grad.swapaxes(1, 2), qk[0])),
)
_mix.defvjp(
    lambda weights, v: (_mix(weights, v), (weights, v)),
    lambda wv, grad: (_dot_channels(grad, wv[1]), _mix(wv[0].swapaxes(1, 2), grad)),
)
