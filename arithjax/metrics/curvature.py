"""A loss as a function of one vector, and its Hessian's top eigenvalue."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.config.schema import Config
from arithjax.cost import about
from arithjax.ensemble import trees
from arithjax.models.functions import Params

_MOST_STEPS, _USUAL_STEPS = 64, 16
# An eigenvalue lies within this share of the result. The error is nearer its square.
_TOLERANCE = 5e-3


def trained_weights(config: Config, params: Params) -> tuple[Array, Callable[[Array], Params]]:
    """Those that are not frozen, as one vector; and the function from one back to all weights."""
    trainable, frozen = trees.split(params, config.init.freeze)
    vector, unravel = ravel_pytree(trainable)
    return vector, lambda x: trees.merge(frozen, unravel(x))


class _Lanczos(NamedTuple):
    """`matrix` is the Hessian in the basis so far, whose last two vectors are kept."""

    step: Array
    before: Array
    vector: Array
    matrix: Array
    top: Array
    residual: Array


def top_eigenvalue(
    loss: Callable[[Array], Array], weights: Float[Array, " weight"], key: PRNGKeyArray
) -> Float[Array, ""]:
    """By Lanczos's iteration on Hessian-vector products. NaN if that does not converge."""
    _, hessian = jax.linearize(jax.grad(loss), weights)

    def is_open(now: _Lanczos) -> Array:
        return now.residual > _TOLERANCE * abs(now.top)

    def extend(now: _Lanczos) -> _Lanczos:
        step, product = now.step, hessian(now.vector)
        alpha = product @ now.vector
        rest = product - alpha * now.vector - now.matrix[step, step - 1] * now.before
        beta, known = jnp.linalg.norm(rest), jnp.arange(len(now.matrix)) <= step
        matrix = now.matrix.at[step, step].set(alpha)
        # The rows still to come get an eigenvalue that is below all others.
        lowest = jnp.where(known, 0, -1 - abs(matrix).sum(axis=1).max())
        values, vectors = jnp.linalg.eigh(matrix + jnp.diag(lowest))
        matrix = matrix.at[step + 1, step].set(beta).at[step, step + 1].set(beta)
        residual = beta * abs(vectors[step, -1])
        return _Lanczos(step + 1, now.vector, rest / beta, matrix, values[-1], residual)

    start, size = jax.random.normal(key, weights.shape), _MOST_STEPS + 1
    vectors = jnp.zeros_like(start), start / jnp.linalg.norm(start)
    first = _Lanczos(jnp.int32(0), *vectors, jnp.zeros((size, size)), *jnp.array([0, jnp.inf]))
    with about(_USUAL_STEPS):
        last = jax.lax.while_loop(lambda x: is_open(x) & (x.step < _MOST_STEPS), extend, first)
    return jnp.where(is_open(last), jnp.nan, last.top)
