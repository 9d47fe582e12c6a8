"""The seeds of one or more runs, held on the devices as one ensemble."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from arithjax.config.schema import Config, OptimizerConfig
from arithjax.models.layers import Params
from arithjax.training import paths
from arithjax.training.ensemble import Ensemble
from arithjax.training.learner import HEALTHY, Learner, Member, State
from arithjax.training.optimizer import Hyperparameters, Moments


def program_of(config: Config) -> Config:
    """Runs can share a compiled program if this is the same for them."""
    traced = {name: getattr(OptimizerConfig(), name) for name in Hyperparameters._fields}
    optimizer = dataclasses.replace(config.optimizer, **traced)
    return dataclasses.replace(config, seeds=(0,), optimizer=optimizer)


def fresh_state(config: Config, params: Params) -> tuple[Params, State]:
    """The frozen weights and the state before the first step. `params` has the seed axis first."""
    trainable, frozen = paths.split(params, config.init.freeze)
    zeros, count = jax.tree.map(np.zeros_like, trainable), len(config.seeds)
    healthy = np.full(count, HEALTHY, np.int32)
    return frozen, State(trainable, Moments(zeros, zeros), np.zeros(count, np.float32), healthy)


class Cohort:
    """Takes and gives one tree for each run, seed axis first."""

    def __init__(self, configs: Sequence[Config], learner: Learner, ensemble: Ensemble) -> None:
        self._learner, self._ensemble = learner, ensemble
        self._bounds = np.cumsum([0] + [len(config.seeds) for config in configs])
        self._seeds = np.array([seed for config in configs for seed in config.seeds], np.int32)
        hypers = [Hyperparameters.of(config.optimizer) for config in configs for _ in config.seeds]
        self._hyper = Hyperparameters(*np.array(hypers).T)
        self._advance = ensemble.vectorize(learner.advance, donate_first=True)
        self._evaluate = ensemble.vectorize(learner.evaluate)

    def initial_params(self) -> list[Params]:
        initialize = self._ensemble.vectorize(self._learner.initial_params)
        return self._by_run(initialize(self._ensemble.spread(self._seeds)))

    def load(self, starts: Sequence[tuple[Params, State]]) -> None:
        frozen, state = jax.tree.map(lambda *leaves: np.concatenate(leaves), *starts)
        self.frozen = [part for part, _ in starts]
        self._members = self._ensemble.spread(Member(self._seeds, self._hyper, frozen))
        self._state = self._ensemble.spread(state)

    def advance(self, start: int, stop: int) -> None:
        bounds = np.int32(start), np.int32(stop)
        self._state = jax.block_until_ready(
            self._advance(self._state, self._members, shared=bounds)
        )

    def evaluate(self, step: int) -> list[dict[str, Any]]:
        return self._by_run(self._evaluate(self._state, self._members, shared=(np.int32(step),)))

    def states(self) -> list[State]:
        return self._by_run(self._state)

    def _by_run(self, chunks: list[Any]) -> list[Any]:
        whole = self._ensemble.gather(chunks)
        parts = itertools.starmap(slice, itertools.pairwise(self._bounds))
        return [jax.tree.map(lambda leaf, part=part: leaf[part], whole) for part in parts]
