"""Muon for matrices, with its Newton-Schulz iteration in a run's precision."""

import math
from typing import Any

import jax
import optax
from jaxtyping import Array, Float

from arithjax.models.precision import Precision

# The typical size of AdamW's update, so that its learning rates carry over to Muon.
_ADAM_UPDATE_RMS = 0.2
# The Newton-Schulz iteration's count and coefficients are optax's and PyTorch's defaults.
_ITERATIONS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315


def muon(
    rate: Array, decay: Array, momentum: Any, precision: Precision, eps: float
) -> optax.GradientTransformation:
    """Returns `optax.contrib.muon`, or in a reduced precision a rule with the same state. optax
    iterates in the dtype of the momentum, which must stay float32."""
    lacks_tf32 = precision.name == "tf32" and precision.platform == "cpu"
    if precision.name == "float32" or lacks_tf32:
        return optax.contrib.muon(
            rate, beta=momentum, eps=eps, weight_decay=decay, consistent_rms=_ADAM_UPDATE_RMS
        )

    def orthogonalize(matrix: Array, _: Any) -> Array:
        scale = _ADAM_UPDATE_RMS * math.sqrt(max(matrix.shape))
        return scale * _newton_schulz(matrix, precision)

    def axes(params: Any) -> Any:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), params)

    rule = optax.chain(
        # With no iterations, this gives the Nesterov momentum at a norm of 1.
        optax.contrib.scale_by_muon(
            ns_steps=0, beta=momentum, eps=eps, weight_dimension_numbers=axes
        ),
        optax.stateless_with_tree_map(orthogonalize),
        optax.add_decayed_weights(decay),
        optax.scale_by_learning_rate(rate),
    )
    # No weight takes this AdamW, but saved runs hold its step count.
    rules = {"muon": rule, "adam": optax.adamw(rate)}
    return optax.partition(rules, lambda params: jax.tree.map(lambda _: "muon", params))


def _newton_schulz(
    matrix: Float[Array, "rows columns"], precision: Precision
) -> Float[Array, "rows columns"]:
    """Brings the singular values near 1. Operands are rounded, and sums are float32."""
    if matrix.shape[0] > matrix.shape[1]:
        return _newton_schulz(matrix.T, precision).T

    def iterate(_: Array, x: Array) -> Array:
        gram = precision.matmul("ik,jk->ij", x, x, wide=True)
        squared = precision.matmul("ik,kj->ij", gram, gram, wide=True)
        polynomial = _CUBIC * gram + _QUINTIC * squared
        return _LINEAR * x + precision.matmul("ik,kj->ij", polynomial, x, wide=True)

    return jax.lax.fori_loop(0, _ITERATIONS, iterate, matrix)
