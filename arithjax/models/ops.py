"""The arithmetic of the layers, with the features along either the last axis or the first.

With features first, tokens are the minor axis. A CPU's norm or softmax then adds whole vectors
instead of summing along one, and no weight's gradient needs its activations transposed.
"""

import functools
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from arithjax.models import functions
from arithjax.models.functions import ACTIVATIONS, Params
from arithjax.models.precision import PLAIN, Precision, widen


@dataclass(frozen=True)
class Ops:
    """`axis` is that of the features."""

    precision: Precision = PLAIN
    axis: Literal[0, -1] = -1

    def dense(self, params: Params, x: Array, *, wide: bool = False) -> Array:
        kernel, matmul = params["kernel"], self.precision.matmul
        if self.axis == 0:
            y = matmul("io,it->ot", kernel, x.reshape(len(x), -1), wide=wide)
            add = _add_bias_on_cpu if self.precision.platform == "cpu" else _add_bias
            y = add(widen(y), params["bias"]).astype(y.dtype) if "bias" in params else y
            return y.reshape(-1, *x.shape[1:])
        y = matmul("ri,io->ro", x.reshape(-1, x.shape[-1]), kernel, wide=wide)
        y = (y + params["bias"][None]).astype(y.dtype) if "bias" in params else y
        return y.reshape(*x.shape[:-1], -1)

    def standardize(self, x: Array, *, centred: bool) -> Array:
        if self.precision.plain:
            return functions.standardize(x, self.axis, centred)[0].astype(x.dtype)
        return _standardize(x, self.axis, centred)

    def activate(self, name: str, x: Array) -> Array:
        return _relu(x) if name == "relu" and not self.precision.plain else ACTIVATIONS[name](x)

    def by_feature(self, vector: Array, x: Array) -> Array:
        """`vector`, to broadcast against `x`."""
        return jnp.moveaxis(vector.reshape(-1, *[1] * (x.ndim - 1)), 0, self.axis)


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Its gradient reads the output, which is kept anyway, so the input need not be."""
    return jnp.maximum(x, 0)


_relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _standardize(x: Array, axis: int, centred: bool) -> Array:
    """Keeps only its result and a factor for the gradient."""
    return _standardize_forward(x, axis, centred)[0]


def _standardize_forward(x: Array, axis: int, centred: bool) -> tuple[Array, tuple[Array, Array]]:
    standard, factor = functions.standardize(x, axis, centred)
    return standard.astype(x.dtype), (standard.astype(x.dtype), factor)


def _standardize_backward(
    axis: int, centred: bool, saved: tuple[Array, Array], grad: Array
) -> tuple[Array]:
    standard, factor, wide = widen(saved[0]), saved[1], widen(grad)
    along = (wide * standard).mean(axis, keepdims=True)
    wide = wide - wide.mean(axis, keepdims=True) if centred else wide
    return ((factor * (wide - standard * along)).astype(grad.dtype),)


_standardize.defvjp(_standardize_forward, _standardize_backward)


def _add_bias(y: Array, bias: Array) -> Array:
    return y + bias[:, None]


# The gradient is a sum along the minor axis, which a CPU does much faster as a matmul.
_add_bias_on_cpu = jax.custom_vjp(_add_bias)
_add_bias_on_cpu.defvjp(
    lambda y, bias: (_add_bias(y, bias), None),
    lambda _, grad: (grad, grad @ jnp.ones_like(grad[0])),
)
