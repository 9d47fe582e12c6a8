"""Gradient accumulation inside a loss, so that only one slice's activations exist at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from arithjax.models.precision import widen


def split_into_slices(values: Array, count: int) -> Array:
    """Cuts the last axis into `count` equal slices, which lie along a new first axis. The end is
    padded with zeros."""
    filler = -values.shape[-1] % count
    padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, filler)])
    return jnp.moveaxis(padded.reshape(*values.shape[:-1], count, -1), -2, 0)


def sum_over_slices(loss_of_slice: Callable[[Any], Array], count: int) -> Float[Array, ""]:
    """Returns the sum of `loss_of_slice(index)` for each index below `count`.

    JAX's own gradient of a loop would keep every slice's activations for one backward pass. Here
    each slice's backward pass runs before the next slice starts, and the gradients are summed.
    Whatever `loss_of_slice` closes over, such as attention scores that all problems share, is
    still computed and differentiated only once.
    """
    if count == 1:
        return loss_of_slice(0)
    traced = jax.make_jaxpr(loss_of_slice)(jnp.int32(0))

    def loss_of(inputs: Sequence[Array], index: Array) -> Array:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs, index)[0]

    return _sum(loss_of, count, list(traced.consts))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _sum(loss_of: Callable[..., Array], count: int, inputs: list[Array]) -> Array:
    return jax.lax.map(functools.partial(loss_of, inputs), jnp.arange(count, dtype=jnp.int32)).sum()


@functools.partial(_sum.defjvp, symbolic_zeros=True)
def _sum_jvp(
    loss_of: Callable[..., Array],
    count: int,
    primals: tuple[list[Array]],
    tangents: tuple[list[Any]],
) -> tuple[Array, Array]:
    (inputs,) = primals
    # Tokens and frozen weights have no tangent, and so get no gradient.
    live_tangents = {
        number: tangent
        for number, tangent in enumerate(tangents[0])
        if not isinstance(tangent, SymbolicZero)
    }
    point = {number: inputs[number] for number in live_tangents}

    def loss_at(point: dict[int, Array], index: Array) -> Array:
        return loss_of([point.get(number, fixed) for number, fixed in enumerate(inputs)], index)

    def add_slice(total: dict[int, Array], index: Array) -> tuple[dict[int, Array], Array]:
        loss, gradient = jax.value_and_grad(loss_at)(point, index)
        return jax.tree.map(jnp.add, total, gradient), loss

    # The total is kept in float32, also for inputs in bfloat16.
    zeros = {number: jnp.zeros_like(widen(value)) for number, value in point.items()}
    gradient, losses = jax.lax.scan(add_slice, zeros, jnp.arange(count, dtype=jnp.int32))
    terms = [(gradient[number] * widen(tangent)).sum() for number, tangent in live_tangents.items()]
    return losses.sum(), sum(terms, jnp.zeros((), losses.dtype))
