"""Changes that go with any optimizer, as optax transformations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_GROKFAST_DECAY = 0.98
# Gradients under about this size have squares that XLA flushes to zero.
_LEAST_EPS = 1e-16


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


def magnification(eps: float) -> float:
    """The least power of two that lifts `eps` above what underflows."""
    return 2.0 ** max(math.ceil(math.log2(_LEAST_EPS / eps)), 0)


def without_underflow(
    rule_for: Callable[[float], optax.GradientTransformation], eps: float
) -> optax.GradientTransformation:
    """For a rule that divides gradients by their size plus `eps`. Were that size flushed to zero,
    the step would be gradient / eps, so both are magnified alike, which changes nothing else."""
    factor = magnification(eps)
    rule = rule_for(eps * factor)

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return rule.update(optax.tree.scale(factor, grads), state, params)

    return rule if factor == 1 else optax.GradientTransformation(rule.init, update)


def schedule_free_weights(state: optax.OptState, params: Any) -> Any:
    def is_schedule_free(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    # Under `optax.partition`, each such state has only some of the weights.
    for own in filter(is_schedule_free, jax.tree.leaves(state, is_schedule_free)):

        def evaluated(z: Any, y: Array, own: Any = own) -> Any:
            return (
                y if is_masked(z) else optax.contrib.schedule_free_eval_params(own._replace(z=z), y)
            )

        params = jax.tree.map(evaluated, own.z, params, is_leaf=is_masked)
    return params


def _ratio(numerator: Array, denominator: Array) -> Array:
    return jnp.where(denominator == 0, 0, numerator / denominator)
