"""Layers for the kernels. Features run down axis 0, and tokens along the other axes.

With tokens on the minor axis, a CPU's norm or softmax adds whole vectors instead of summing along
one, and no weight gradient needs its activations transposed.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from arithjax.config.schema import TransformerConfig
from arithjax.models import functions
from arithjax.models.functions import Params
from arithjax.models.precision import Precision, widen


@dataclass(frozen=True)
class Columns:
    config: TransformerConfig
    precision: Precision

    def dense(
        self, params: Params, x: Float[Array, " inputs *tokens"], *, wide: bool = False
    ) -> Float[Array, " outputs *tokens"]:
        y = self.precision.matmul("io,it->ot", params["kernel"], x.reshape(len(x), -1), wide=wide)
        add = _add_bias_on_cpu if self.precision.platform == "cpu" else _add_bias
        return add(widen(y), params["bias"]).astype(y.dtype).reshape(-1, *x.shape[1:])

    def layer_norm(self, norm: Params | None, x: Array) -> Array:
        if norm is None:
            return x
        scale, bias = (norm[name].reshape(-1, *[1] * (x.ndim - 1)) for name in ("scale", "bias"))
        return (standardize(x) * scale + bias).astype(x.dtype)

    def normed_dense(
        self, norm: Params | None, params: Params, x: Array, *, wide: bool = False
    ) -> Array:
        return self.dense(fold_norm(norm, params), x if norm is None else standardize(x), wide=wide)

    def mlp(self, norm: Params | None, mlp: Params, x: Array) -> Array:
        hidden = self.normed_dense(norm, mlp["hidden"], x)
        return self.dense(mlp["output"], functions.activate(self.config, hidden))

    def unembed(
        self, stack: Params, x: Float[Array, " model *tokens"]
    ) -> Float[Array, " vocab *tokens"]:
        return self.normed_dense(stack.get("final_norm"), stack["unembed"], x, wide=True)


def fold_norm(norm: Params | None, params: Params) -> Params:
    """The dense layer that does to standardized input what `params` does to `norm`'s output.

    Scale and bias then get their gradients from the kernel's, so that a frozen input needs none.
    """
    if norm is None:
        return params
    kernel = params["kernel"]
    return {
        "kernel": norm["scale"][:, None] * kernel,
        "bias": params["bias"] + jnp.matmul(norm["bias"], kernel, precision="highest"),
    }


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardize(x: Array, axis: int = 0) -> Array:
    """Keeps only its result and a factor for the gradient."""
    return _standardize_forward(x, axis)[0]


def _standardize_forward(x: Array, axis: int) -> tuple[Array, tuple[Array, Array]]:
    standard, factor = functions.standardize(x, axis)
    return standard.astype(x.dtype), (standard.astype(x.dtype), factor)


def _standardize_backward(axis: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array]:
    standard, factor, wide = widen(saved[0]), saved[1], widen(grad)
    along = (wide * standard).mean(axis, keepdims=True)
    return (
        (factor * (wide - wide.mean(axis, keepdims=True) - standard * along)).astype(grad.dtype),
    )


standardize.defvjp(_standardize_forward, _standardize_backward)


def _add_bias(y: Array, bias: Array) -> Array:
    return y + bias[:, None]


# The gradient is a sum along the minor axis, which a CPU does much faster as a matmul.
_add_bias_on_cpu = jax.custom_vjp(_add_bias)
_add_bias_on_cpu.defvjp(
    lambda y, bias: (_add_bias(y, bias), None),
    lambda _, grad: (grad, grad @ jnp.ones_like(grad[0])),
)
