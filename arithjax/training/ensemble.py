"""The seeds of one or more runs, held on the devices together."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from arithjax.config import reuse
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.ensemble.sharding import SeedSharding, Vectorized
from arithjax.models.functions import Params
from arithjax.programs import Lowered
from arithjax.training.step import Constants, Trainer, TrainState

# A very small run takes this many steps on quick programs, and so a trial of it needs no others.
QUICK_STEPS = 32
# The most that those steps may cost, as a share of what tuning does.
_QUICK_SHARE = 1 / 3
# Executables are chosen as if for this many seeds, so that a seed rounds alike among any number.
_NOMINAL_SEEDS = 2


class Ensemble:
    """Takes and gives one tree for each run, seed axis first. `trained_on` marks, for each run and
    seed, the test problems that its log leaves out."""

    def __init__(
        self,
        configs: Sequence[Config],
        trainer: Trainer,
        sharding: SeedSharding,
        trained_on: Sequence[NDArray[np.bool_]] = (),
    ) -> None:
        self._trainer, self._sharding, self._config = trainer, sharding, configs[0]
        none = np.zeros(trainer.data.held_out.size, bool)
        self._trained_on = [own for run in trained_on for own in run] or [none] * sharding.size
        self._bounds = np.cumsum([0] + [len(config.seeds) for config in configs])
        self._seeds = np.array([seed for config in configs for seed in config.seeds], np.int32)
        hypers = [config.optimizer.hyperparameters() for config in configs for _ in config.seeds]
        self._hyper = jax.tree.map(lambda *values: np.array(values), *hypers)

    @functools.cached_property
    def quick_steps(self) -> int:
        """The step at which the tuned programs take over. They round otherwise, so it follows from
        the config alone: not from the run's length, its seeds, or where it resumed."""
        # A run that is not even evaluated within those steps is not meant to end there.
        if self._config.eval_every > QUICK_STEPS:
            return 0
        step, evaluation = self._lowered("advance"), self._lowered("evaluate")
        work = (
            QUICK_STEPS * step.work + (QUICK_STEPS // self._config.eval_every + 1) * evaluation.work
        )
        budget = _QUICK_SHARE * (step.tuning + evaluation.tuning)
        return QUICK_STEPS if work * self._nominal_calls < budget else 0

    def compile_ahead(self, start: int, stop: int) -> None:
        """Starts on the programs for those steps, side by side, and returns."""
        for tuned in sorted({self._is_tuned(start + 1), self._is_tuned(stop)}):
            for name in self._in_the_loop:
                self._lowered(name).compile_ahead(tuned=tuned)

    def warm_up(self, step: int) -> None:
        """Waits for the programs that go on from `step`, so that the next chunk can be timed."""
        self._lowered("evaluate").executable(tuned=self._is_tuned(step + 1))
        self.advance(step, step)

    def working_bytes(self, step: int) -> int:
        """Returns the most that a program that goes on from `step` needs for each seed at work,
        beyond its arguments, as the compiler counts it."""
        tuned = self._is_tuned(step + 1)
        most = max(self._lowered(name).working_bytes(tuned=tuned) for name in self._in_the_loop)
        return most // self._sharding.at_once

    def initial_params(self) -> list[Params]:
        return self._by_run(self._trainer.initial_params(self._seeds.tolist()))

    def load(
        self, params: Sequence[Params], step: int = 0, states: Sequence[TrainState] | None = None
    ) -> None:
        """Starts from `params`, or goes on from the `states` that were saved with them."""
        spread, freeze = self._sharding.spread, self._trainer.config.init.freeze
        self.frozen = [trees.split(one, freeze)[1] for one in params]
        trainable, frozen = trees.split(_concatenate(params), freeze)
        self._constants = spread(Constants(self._seeds, self._hyper, frozen))
        self._tested = spread(self._trainer.data.tested(self._trained_on))
        trainer, start, shared = self._trainer, self._compiled("start"), (np.int32(step),)
        shapes = trainer.trainable_shapes, trainer.shapes[1], trainer.data.kept_shapes
        # A frozen encoder's states must repeat bit for bit too.
        tuned = start.lower(*shapes, shared=shared).worth_tuning(self._nominal_calls)
        kept = spread(trainer.data.kept(self._seeds.tolist()))
        started = start(spread(trainable), self._constants, kept, shared=shared, tuned=tuned)
        self._carry, self._fixed = map(list, zip(*started, strict=True))
        if states:
            saved = zip(self._carry, spread(_concatenate(states)), strict=True)
            self._carry = [carry._replace(state=state) for carry, state in saved]

    def advance(self, start: int, stop: int) -> None:
        """A chunk must not span `quick_steps`."""
        tuned = self._is_tuned(start + 1)
        assert tuned or stop <= self.quick_steps
        arguments, steps = (self._carry, self._constants, self._fixed), map(np.int32, (start, stop))
        advanced = self._compiled("advance")(*arguments, shared=tuple(steps), tuned=tuned)
        self._carry = jax.block_until_ready(advanced)

    def evaluate(self, step: int, *, once: bool = False) -> list[dict[str, Any]]:
        """`once` says that no training comes before or after."""
        arguments = self._carry, self._constants, self._fixed, self._tested
        tuned = None if once else self._is_tuned(step)
        chunks = self._compiled("evaluate")(*arguments, shared=(np.int32(step),), tuned=tuned)
        return self._by_run(self._sharding.gather(chunks))

    def measure(self, step: int) -> list[dict[str, Any]]:
        """`eval.metrics`."""
        if not self._config.eval.metrics:
            return [{} for _ in self.frozen]
        arguments = self._carry, self._constants, self._fixed, self._tested
        program, shared = self._compiled("measure"), (np.int32(step),)
        return self._by_run(
            self._sharding.gather(program(*arguments, shared=shared, tuned=self._is_tuned(step)))
        )

    def states(self) -> list[TrainState]:
        return self._by_run(self._sharding.gather([carry.state for carry in self._carry]))

    def evaluated(self, step: int) -> list[Params]:
        """The weights for checkpoints; or none, where they are those of `states`."""
        if not self._trainer.has_two_iterates:
            return [{} for _ in self.frozen]
        program, shared = self._compiled("evaluated"), (np.int32(step),)
        chunks = program(self._carry, self._constants, shared=shared, tuned=True)
        return self._by_run(self._sharding.gather(chunks))

    @property
    def _in_the_loop(self) -> list[str]:
        """The names of the trainer's methods that run again and again."""
        return ["advance", "evaluate", *(["measure"] if self._config.eval.metrics else [])]

    @property
    def _nominal_calls(self) -> float:
        """How many calls of a program on one device would reach the nominal number of seeds."""
        return _NOMINAL_SEEDS / self._sharding.per_device

    def _is_tuned(self, step: int) -> bool:
        """Whether tuned programs reach `step`, and evaluate it."""
        return not self.quick_steps or step > self.quick_steps

    def _lowered(self, name: str) -> Lowered:
        trainer, step = self._trainer, np.int32(0)
        if name == "advance":
            return self._compiled(name).lower(*trainer.shapes, shared=(step, step))
        return self._compiled(name).lower(
            *trainer.shapes, trainer.data.tested_shapes, shared=(step,)
        )

    def _compiled(self, name: str) -> Vectorized:
        method = getattr(self._trainer, name)
        return self._sharding.vectorize(method, donate_first=name == "advance", cache=reuse.shared)

    def _by_run(self, whole: Any) -> list[Any]:
        parts = itertools.starmap(slice, itertools.pairwise(self._bounds))
        return [jax.tree.map(lambda leaf, part=part: leaf[part], whole) for part in parts]


def _concatenate(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
