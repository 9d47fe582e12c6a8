"""Changes that go with any optimizer, as optax transformations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_GROKFAST_DECAY = 0.98


class GrokfastState(NamedTuple):
    started: Array
    average: Any


def grokfast(gain: float) -> optax.GradientTransformation:
    """Adds `gain` times a moving average of the gradient, which starts at the first gradient
    (Lee et al. 2024)."""

    def init(params: Any) -> GrokfastState:
        return GrokfastState(jnp.zeros((), bool), optax.tree.zeros_like(params))

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, GrokfastState]:
        weight = jnp.where(state.started, 1 - _GROKFAST_DECAY, 1)
        average = optax.incremental_update(grads, state.average, weight)
        return optax.tree.add_scale(grads, gain, average), GrokfastState(
            jnp.ones((), bool), average
        )

    return optax.GradientTransformation(init, update)


def orthogonal_gradient() -> optax.GradientTransformation:
    """Removes each tensor's gradient along its weights, and then restores the gradient's length
    (Prieto et al. 2025)."""

    def project(grad: Array, weights: Array) -> Array:
        # Late in grokking, a gradient's square is too small for float32.
        unit = jnp.abs(grad).max()
        grad = _ratio(grad, unit)
        rest = grad - weights * _ratio((grad * weights).sum(), jnp.square(weights).sum())
        return rest * _ratio(optax.tree.norm(grad), optax.tree.norm(rest)) * unit

    return optax.stateless_with_tree_map(project)


def fixed_norm() -> optax.GradientTransformation:
    """After each step, rescales all weights together to their initial norm (Liu et al. 2023)."""

    def update(updates: Any, norm: Any, params: Any = None) -> tuple[Any, Array]:
        moved = optax.apply_updates(params, updates)
        rescaled = optax.tree.scale(_ratio(norm, optax.tree.norm(moved)), moved)
        return optax.tree.sub(rescaled, params), norm

    return optax.GradientTransformation(optax.tree.norm, update)


def with_current_hyperparameters(
    rule: optax.GradientTransformation,
) -> optax.GradientTransformationExtraArgs:
    """`optax.inject_hyperparams` keeps its arguments in its state, which would hold the learning
    rate at its first value."""
    inner = optax.with_extra_args_support(rule)

    def injected(node: Any) -> bool:
        return hasattr(node, "hyperparams")

    def refresh(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if injected(old) else old

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        state = jax.tree.map(refresh, state, inner.init(params), is_leaf=injected)
        return inner.update(grads, state, params, **extra)

    return optax.GradientTransformationExtraArgs(inner.init, update)


def _ratio(numerator: Array, denominator: Array) -> Array:
    return jnp.where(denominator == 0, 0, numerator / denominator)
