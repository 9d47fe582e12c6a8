"""AdamW whose settings are traced, so that a sweep over them is one compiled program."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from arithjax.config.schema import Config, OptimizerConfig
from arithjax.models.layers import Params


class Hyperparameters(NamedTuple):
    """The settings under `optimizer.` in which an ensemble's members may differ."""

    learning_rate: Any
    weight_decay: Any
    beta1: Any
    beta2: Any
    clip_norm: Any

    @classmethod
    def of(cls, config: OptimizerConfig) -> "Hyperparameters":
        values = [getattr(config, name) for name in cls._fields]
        return cls(*np.array([math.inf if value is None else value for value in values], "float32"))


class Moments(NamedTuple):
    first: Params
    second: Params


def rate_factor(config: Config) -> optax.Schedule:
    """The learning rate at a step, as a share of its peak."""
    warmup = config.optimizer.warmup_steps
    after = optax.constant_schedule(1.0)
    if config.optimizer.schedule == "cosine":
        after = optax.cosine_decay_schedule(1.0, max(config.total_steps - warmup, 1))
    if not warmup:
        return after
    return optax.join_schedules([optax.linear_schedule(0.0, 1.0, warmup), after], [warmup])


def update(
    config: Config,
    hyper: Hyperparameters,
    step: Array,
    params: Params,
    grads: Params,
    moments: Moments,
) -> tuple[Params, Moments]:
    """One AdamW step. Frozen weights are not among `params`, so they neither decay nor clip."""
    if config.optimizer.clip_norm is not None:
        grads = optax.clip_by_global_norm(hyper.clip_norm).update(grads, optax.EmptyState())[0]
    adam = optax.scale_by_adam(hyper.beta1, hyper.beta2, config.optimizer.eps)
    directions, state = adam.update(grads, optax.ScaleByAdamState(step, *moments))
    rate = hyper.learning_rate * rate_factor(config)(step)
    params = jax.tree.map(lambda p, d: p - rate * (d + hyper.weight_decay * p), params, directions)
    return params, Moments(state.mu, state.nu)
