"""The seeds of one or more runs, held on the devices together."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.ensemble.sharding import Chunks, SeedSharding
from arithjax.models.functions import Params
from arithjax.training.step import Constants, Trainer, TrainState


class Ensemble:
    """Takes and gives one tree for each run, seed axis first."""

    def __init__(self, configs: Sequence[Config], trainer: Trainer, sharding: SeedSharding) -> None:
        self._trainer, self._sharding = trainer, sharding
        self._bounds = np.cumsum([0] + [len(config.seeds) for config in configs])
        self._seeds = np.array([seed for config in configs for seed in config.seeds], np.int32)
        hypers = [config.optimizer.hyperparameters() for config in configs for _ in config.seeds]
        self._hyper = jax.tree.map(lambda *values: np.array(values), *hypers)

    def initial_params(self) -> list[Params]:
        return self._by_run(self._compiled("initial_params")(self._sharding.spread(self._seeds)))

    def load(
        self, params: Sequence[Params], step: int = 0, states: Sequence[TrainState] | None = None
    ) -> None:
        """Starts from `params`, or goes on from the `states` that were saved with them."""
        spread, freeze = self._sharding.spread, self._trainer.config.init.freeze
        self.frozen = [trees.split(one, freeze)[1] for one in params]
        trainable, frozen = trees.split(_concatenate(params), freeze)
        self._constants = spread(Constants(self._seeds, self._hyper, frozen))
        started = self._compiled("start")(
            spread(trainable), self._constants, shared=(np.int32(step),)
        )
        self._carry, self._fixed = map(list, zip(*started, strict=True))
        if states:
            saved = zip(self._carry, spread(_concatenate(states)), strict=True)
            self._carry = [carry._replace(state=state) for carry, state in saved]

    def advance(self, start: int, stop: int) -> None:
        self._carry = jax.block_until_ready(self._call("advance", start, stop))

    def evaluate(self, step: int) -> list[dict[str, Any]]:
        return self._by_run(self._call("evaluate", step))

    def states(self) -> list[TrainState]:
        return self._by_run([carry.state for carry in self._carry])

    def _call(self, name: str, *steps: int) -> Chunks:
        shared = tuple(map(np.int32, steps))
        return self._compiled(name)(self._carry, self._constants, self._fixed, shared=shared)

    def _compiled(self, name: str) -> Callable[..., Chunks]:
        return _compile(self._trainer, name, self._sharding)

    def _by_run(self, chunks: Chunks) -> list[Any]:
        whole = self._sharding.gather(chunks)
        parts = itertools.starmap(slice, itertools.pairwise(self._bounds))
        return [jax.tree.map(lambda leaf, part=part: leaf[part], whole) for part in parts]


# A run has four programs, each of hundreds of memory maps. XLA crashes when Linux's 65,530 run out.
@functools.lru_cache(maxsize=32)
def _compile(trainer: Trainer, name: str, sharding: SeedSharding) -> Callable[..., Chunks]:
    return sharding.vectorize(getattr(trainer, name), donate_first=name == "advance")


def _concatenate(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
