"""One run's side of training: whether it may use its directory, where it starts, what it saves."""

import contextlib
import functools
import math
import os
from typing import Any

import numpy as np

from arithjax.config.fields import flatten
from arithjax.config.naming import LENGTH_SETTINGS
from arithjax.config.schema import Config
from arithjax.errors import InputError, StorageError
from arithjax.models.layers import Params
from arithjax.storage import RunDirectory, files
from arithjax.tasks import resolve
from arithjax.training import paths
from arithjax.training.grafting import Graft, load_graft
from arithjax.training.learner import Learner, State
from arithjax.training.optimizer import Moments
from arithjax.training.progress import say


def checkpoint_steps(config: Config) -> set[int]:
    schedule, total = config.checkpoint, config.total_steps
    steps = {0, total, *schedule.steps, *range(0, total, schedule.every or total)}
    if schedule.per_decade:
        powers = np.arange(schedule.per_decade * math.log10(total)) / schedule.per_decade
        # Rounded so that three a decade give 1, 2, 5, 10, ...
        digits = 1 if schedule.per_decade <= 5 else 2
        steps |= {round(float(f"{10**power:.{digits}g}")) for power in powers}
    return {step for step in steps if step <= total}


class Job:
    """Making a Job checks everything and writes nothing."""

    def __init__(self, config: Config, workdir: str | os.PathLike[str]) -> None:
        self.config, self.directory = config, RunDirectory(workdir)
        self.learner = Learner(config)
        self.checkpoint_steps = checkpoint_steps(config)
        self.parent: dict[str, Any] | None = None
        self._saves_seen = self.directory.resume.steps
        self.check()

    def check(self) -> None:
        self.directory.require_own()
        if not self.directory.exists:
            self.parent = self.graft.parent if self.graft else None
            return
        description = self.directory.description()
        self.parent = description["parent"]
        self._require_same_run(resolve(description["config"]))

    @functools.cached_property
    def graft(self) -> Graft | None:
        return load_graft(self.config, self.learner.shapes) if self.config.init.run else None

    @property
    def finished(self) -> bool:
        last = self.config.total_steps
        return self.directory.checkpoints.is_intact(last) and self.directory.resume.steps in (
            [],
            [last],
        )

    @functools.cached_property
    def start(self) -> int:
        """The step of the newest intact resume state, or 0."""
        step, damage = self.directory.resume.newest_intact()
        if step is not None:
            if damage:
                say(f"{damage} Training again from step {step:,}.")
            return step
        if any(self.directory.checkpoints.steps):
            cause = damage or f"{self.directory.resume.folder} holds no optimizer state."
            raise StorageError(f"{cause} The run cannot go on, but its checkpoints still open.")
        return 0

    def claim(self, stack: contextlib.ExitStack) -> None:
        """Locks the directory until `stack` closes, and readies it to go on from `start`."""
        directory = self.directory
        stack.enter_context(files.locked(directory.path))
        # Another trainer may have been and gone since the first look.
        self.check()
        if directory.resume.steps != self._saves_seen:
            raise StorageError(f"Another process has just trained in {directory.path}. Try again.")
        directory.describe(self.config.to_dict(), self.parent, self.start)
        directory.metrics.keep_before(self.start + 1 if self.start else 0)
        directory.clear_unfinished()

    def restore(self) -> tuple[Params, State]:
        """The frozen weights and the state at `start`, seed axis first."""
        saved = self.directory.resume.read(self.start)
        trainable, frozen = paths.split(saved["params"], self.config.init.freeze)
        moments = Moments(**saved["moments"])
        return frozen, State(trainable, moments, saved["loss_sum"], saved["diverged_at"])

    def save(self, step: int, frozen: Params, state: State) -> None:
        """The resume state goes first: a checkpoint that a kill cuts off is rewritten from it."""
        params, resume = paths.merge(frozen, state.params), self.directory.resume
        if step > self.start:
            resume.write(
                step, state._asdict() | {"params": params, "moments": state.moments._asdict()}
            )
        checkpoints = self.directory.checkpoints
        if step in self.checkpoint_steps and (step > self.start or not checkpoints.is_intact(step)):
            checkpoints.write(step, params)
        kept = [saved for saved in resume.steps if saved <= step]
        for saved in set(resume.steps) - set(kept[-1 if step == self.config.total_steps else -2 :]):
            resume.remove(saved)

    def _require_same_run(self, stored: Config) -> None:
        config, path = self.config, self.directory.path
        there, here = flatten(stored.to_dict()), flatten(config.to_dict())
        free = {"init.run", *(LENGTH_SETTINGS if config.total_steps >= stored.total_steps else ())}
        differences = [
            f"{field} is {there.get(field)} there and {here.get(field)} here"
            for field in there | here
            if field not in free and there.get(field) != here.get(field)
        ]
        if not differences and not self._has_same_parent(stored):
            differences = [f"init.run gives other weights than it did from {stored.init.run}"]
        if differences:
            raise InputError(
                f"{path} holds a run with another config: {'; '.join(differences)}. "
                "Choose another workdir."
            )
        reached = max(self.directory.resume.steps + self.directory.checkpoints.steps, default=0)
        decaying = config.optimizer.schedule == "cosine" and reached > config.optimizer.warmup_steps
        if decaying and config.total_steps != stored.total_steps:
            raise InputError(
                f"{path} cannot be extended: optimizer.schedule is cosine, and its learning rate "
                f"has already decayed towards step {stored.total_steps:,}. Choose another workdir."
            )

    def _has_same_parent(self, stored: Config) -> bool:
        """Weights are compared, not paths, so that a moved study goes on."""
        if self.parent is None or self.config.init.run is None:
            return True
        gone = not RunDirectory(self.config.init.run).exists
        if gone and self.config.init.run == stored.init.run and self.directory.resume.steps:
            return True
        return self.graft is not None and self.graft.parent["digest"] == self.parent["digest"]
