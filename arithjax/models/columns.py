"""Layers for the fast paths. Features run down axis 0, and tokens along the other axes.

With tokens on the minor axis, a norm or a softmax adds whole vectors instead of summing along
one, and no weight gradient needs its activations transposed.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from arithjax.models.layers import NORM_EPS, Params


def column(vector: Array, like: Array) -> Array:
    """`vector` shaped to broadcast down axis 0 of `like`."""
    return vector.reshape(-1, *[1] * (like.ndim - 1))


def dense(params: Params, x: Float[Array, " inputs *tokens"]) -> Float[Array, " outputs *tokens"]:
    y = _add_bias(params["kernel"].T @ x.reshape(len(x), -1), params["bias"])
    return y.reshape(-1, *x.shape[1:])


@jax.custom_vjp
def _add_bias(y: Array, bias: Array) -> Array:
    return y + bias[:, None]


# The gradient is a sum along the minor axis, which a CPU does much faster as a product.
_add_bias.defvjp(
    lambda y, bias: (_add_bias(y, bias), None),
    lambda _, grad: (grad, grad @ jnp.ones_like(grad[0])),
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardize(x: Array, axis: int = 0) -> Array:
    """LayerNorm without its scale and bias."""
    return _standardize_forward(x, axis)[0]


def _standardize_forward(x: Array, axis: int) -> tuple[Array, tuple[Array, Array]]:
    centered = x - x.mean(axis, keepdims=True)
    factor = jax.lax.rsqrt(jnp.square(centered).mean(axis, keepdims=True) + NORM_EPS)
    standard = centered * factor
    return standard, (standard, factor)


def _standardize_backward(axis: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array]:
    standard, factor = saved
    along = (grad * standard).mean(axis, keepdims=True)
    return (factor * (grad - grad.mean(axis, keepdims=True) - standard * along),)


standardize.defvjp(_standardize_forward, _standardize_backward)


def fold_norm(norm: Params, params: Params) -> Params:
    """The dense layer that does to standardized input what `params` does to `norm`'s output.

    Scale and bias then get their gradients from the kernel's, so that a frozen input needs none.
    """
    kernel = params["kernel"]
    return {
        "kernel": norm["scale"][:, None] * kernel,
        "bias": params["bias"] + norm["bias"] @ kernel,
    }


def mlp_update(layer: Params, x: Float[Array, " model *tokens"]) -> Float[Array, " model *tokens"]:
    hidden = dense(fold_norm(layer["mlp_norm"], layer["mlp"]["hidden"]), standardize(x))
    return dense(layer["mlp"]["output"], jax.nn.relu(hidden))


def unembed(stack: Params, x: Float[Array, " model *tokens"]) -> Float[Array, " vocab *tokens"]:
    return dense(fold_norm(stack["final_norm"], stack["unembed"]), standardize(x))
