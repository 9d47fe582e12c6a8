"""arithjax as a contender, and what its step costs in arithmetic."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.config.schema import Config
from arithjax.training import paths
from arithjax.training.capacity import plan_ensemble
from arithjax.training.cohort import Cohort, fresh_state
from arithjax.training.ensemble import Ensemble
from arithjax.training.learner import Learner
from arithjax.training.machine import Machine


def fresh_cohort(config: Config) -> Cohort:
    backend.initialize()
    learner = Learner(config)
    cohort = Cohort([config], learner, plan_ensemble(learner, len(config.seeds), Machine()))
    cohort.load([fresh_state(config, cohort.initial_params()[0])])
    return cohort


def setup(config: Config) -> Callable[[int], None]:
    """The trainer's own stretches, sampling and shuffling included, compiled afresh."""
    jax.config.update("jax_enable_compilation_cache", False)
    cohort, done = fresh_cohort(config), 0

    def train(steps: int) -> None:
        nonlocal done
        cohort.advance(done, done + steps)
        done += steps

    return train


def step_flops(config: Config) -> float:
    """XLA's count for one seed's loss and gradient."""
    learner, key = Learner(config), jax.random.key(0)
    trainable, frozen = paths.split(learner.shapes, config.init.freeze)
    whole = {name: part for name, part in frozen.items() if name not in trainable}
    problems = jax.eval_shape(lambda: learner.source.draw(key, config.train.batch_size))
    batch = jax.eval_shape(learner.objective.prepare, whole, problems)
    gradient = jax.grad(lambda t, f, batch: learner.objective.loss(paths.merge(f, t), batch, key))
    # Only the CPU's backend counts a program that has not been compiled.
    with jax.default_device(jax.devices("cpu")[0]):
        costs: Any = jax.jit(gradient).lower(trainable, frozen, batch).cost_analysis()
    return float(costs["flops"])


def machine_flops_per_second(precision: str) -> float:
    """The best rate of one large matrix product on every device at once."""
    count, size = jax.local_device_count(), 2048 if backend.on_cpu() else 8192
    ensemble = Ensemble.over(count, jax.local_devices(), most_held=1, most_at_once=1)
    matrices = ensemble.spread(np.random.default_rng(0).random((count, size, size), np.float32))
    square, moments = ensemble.vectorize(lambda matrix: matrix @ matrix), []
    with backend.precision(precision):
        for _ in range(8):
            jax.block_until_ready(square(matrices))
            moments.append(time.perf_counter())
    return count * 2 * size**3 / min(b - a for a, b in itertools.pairwise(moments))
