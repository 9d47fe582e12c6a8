"""The optimizers that arithjax ships. Every trainable weight decays, biases and norms too."""

import functools
from typing import Any

import jax
import optax
from jaxtyping import Array

from arithjax.config.fields import bounded
from arithjax.optimizers.base import Optimizer
from arithjax.optimizers.modifications import without_underflow
from arithjax.optimizers.muon import muon


class WithMoments(Optimizer):
    beta1: float = bounded(0.9, 0, 0.999999)
    beta2: float = bounded(0.98, 0, 0.999999)
    eps: float = bounded(1e-8, 1e-30, 1)


class AdamW(WithMoments):
    name = "adamw"
    traced = ("beta1", "beta2")

    def transform(self, learning_rate: Array, weight_decay: Array) -> optax.GradientTransformation:
        return _adamw(self, learning_rate, weight_decay)


class Adam(WithMoments):
    """The decay is an L2 term in the gradient."""

    name = "adam"
    traced = ("beta1", "beta2")

    def transform(self, learning_rate: Array, weight_decay: Array) -> optax.GradientTransformation:
        adam = functools.partial(optax.adam, learning_rate, self.beta1, self.beta2)
        decay = optax.add_decayed_weights(weight_decay)
        return optax.chain(decay, without_underflow(adam, self.eps))


class Sgd(Optimizer):
    """The decay is an L2 term in the gradient."""

    name = "sgd"
    traced = ("momentum",)

    momentum: float = bounded(0.0, 0, 0.999999)

    def transform(self, learning_rate: Array, weight_decay: Array) -> optax.GradientTransformation:
        sgd = optax.sgd(learning_rate, self.momentum)
        return optax.chain(optax.add_decayed_weights(weight_decay), sgd)


class Muon(WithMoments):
    """Orthogonalized Nesterov momentum for hidden matrices. Vectors, and whatever has "embed" in
    its path, get AdamW. The iteration that orthogonalizes multiplies in the run's precision."""

    name = "muon"
    traced = ("beta1", "beta2", "momentum")

    momentum: float = bounded(0.95, 0, 0.999999)

    def transform(self, learning_rate: Array, weight_decay: Array) -> optax.GradientTransformation:
        def rule_for(path: Any, weights: Array) -> str:
            hidden = weights.ndim == 2 and "embed" not in jax.tree_util.keystr(path).lower()
            return "muon" if hidden else "adamw"

        for_eps = functools.partial(
            muon, learning_rate, weight_decay, self.momentum, self._precision
        )
        rules = {
            "muon": without_underflow(for_eps, self.eps),
            "adamw": _adamw(self, learning_rate, weight_decay),
        }
        return optax.partition(rules, lambda params: jax.tree.map_with_path(rule_for, params))


def _adamw(config: WithMoments, rate: Array, decay: Array) -> optax.GradientTransformation:
    adamw = functools.partial(optax.adamw, rate, config.beta1, config.beta2, weight_decay=decay)
    return without_underflow(adamw, config.eps)
