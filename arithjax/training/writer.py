"""One run's side of training: whether it may use its directory, where it starts, what it saves."""

import contextlib
import dataclasses
import functools
import math
import os
from typing import Any

import numpy as np

from arithjax.config import stored
from arithjax.config.fields import flatten
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.errors import InputError, StorageError
from arithjax.models.functions import Params
from arithjax.storage import RunDirectory
from arithjax.storage.directory import origin
from arithjax.storage.lineage import Lineage
from arithjax.storage.lock import Lock
from arithjax.tasks import file_source
from arithjax.tasks.mixture import Mixture
from arithjax.training import probes
from arithjax.training.grafting import Graft, load_graft
from arithjax.training.progress import say
from arithjax.training.step import TrainState, trainer_for


def checkpoint_steps(config: Config) -> set[int]:
    schedule, total = config.checkpoint, config.total_steps
    steps = {0, total, *schedule.steps, *range(0, total, schedule.every or total)}
    if schedule.per_decade:
        powers = np.arange(schedule.per_decade * math.log10(total)) / schedule.per_decade
        # Rounded so that three a decade give 1, 2, 5, 10, ...
        digits = 1 if schedule.per_decade <= 5 else 2
        steps |= {round(float(f"{10**power:.{digits}g}")) for power in powers}
    return {step for step in steps if step <= total}


class RunWriter:
    """Making a RunWriter checks everything and writes nothing."""

    def __init__(self, config: Config, workdir: str | os.PathLike[str]) -> None:
        self.directory, self._named_files = RunDirectory(workdir), file_source.files_of(config.data)
        self.config = config = self.directory.resolve_data(config)
        if isinstance(config.task, Mixture):
            config.task.curriculum.require_valid(config.total_steps)
        self.trainer = trainer_for(config)
        self.checkpoint_steps = checkpoint_steps(config)
        self.lock = Lock(self.directory.path)
        self.parent: dict[str, Any] | None = None
        self.lineage = Lineage(self.directory, config)
        self._held_steps = config.total_steps
        self._saves_seen = self.directory.resume.steps
        self.check()

    def check(self) -> None:
        self.directory.require_own()
        # Before anything is written, since a metric that cannot be traced is refused here.
        if self.config.eval.metrics:
            _ = self._probes
        if not self.directory.exists:
            self.parent = self.graft.parent if self.graft else self.parent
            return
        self.parent = self.directory.description()["parent"]
        held = self.directory.config(self.config)
        self._held_steps = held.total_steps
        self._require_same_run(held)
        probes.require_unchanged(self.directory, self._probes)

    @functools.cached_property
    def _probes(self) -> probes.Probes:
        return probes.of_training(self.config)

    @functools.cached_property
    def graft(self) -> Graft | None:
        return (
            load_graft(self.config, self.trainer.network.shapes) if self.config.init.run else None
        )

    @property
    def finished(self) -> bool:
        last = self.config.total_steps
        tidy = self._held_steps == last and self.directory.resume.steps in ([], [last])
        return tidy and self.directory.checkpoints.is_intact(last)

    def may_change_length(self, reached: int) -> bool:
        optimizer = self.config.optimizer
        return optimizer.schedule != "cosine" or reached <= optimizer.warmup_steps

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
        stack.enter_context(self.lock)
        # Another trainer may have been and gone since the first look.
        self.check()
        if directory.resume.steps != self._saves_seen:
            raise StorageError(f"Another process has just trained in {directory.path}. Try again.")
        log = None
        if self.start:
            log = self.lineage.log()[0].query(f"step <= {self.start}")
            # An older log is upgraded before run.json says that it has been.
            directory.metrics.rewrite(log)
        if directory.exists and self.parent and "run" in self.parent:
            self.parent = self.parent | {"ancestors": self.lineage.ancestors}
        # run.json has the files as the user named them.
        data = dataclasses.replace(self.config.data, **self._named_files)  # type: ignore[arg-type]
        named = dataclasses.replace(self.config, data=data)
        directory.describe(named, self.parent, self._probes, self.start)
        directory.keep_problems(self.config)
        self.lineage.keep(self.lineage.ancestors)
        if log is None:
            directory.metrics.rewrite()
        directory.clear_unfinished()

    def restore(self) -> tuple[Params, TrainState]:
        """All the weights and the state at `start`, seed axis first."""
        saved = self.directory.read_state(self.start, self.config)
        params, loss_sum, diverged_at = (
            saved.pop(x) for x in ("params", "loss_sum", "diverged_at")
        )
        trees.require_shapes(
            params, self.trainer.network.shapes, len(self.config.seeds), self.directory.path
        )
        if (
            trees.leaves(saved).keys()
            != trees.leaves(self.trainer.shapes[0].state.optimizer).keys()
        ):
            raise InputError(
                f"The optimizer {self.config.optimizer.name!r} now keeps another state than it did "
                f"in {self.directory.path}. Restore its transform(), or choose another workdir."
            )
        return params, TrainState(
            trees.split(params, self.config.init.freeze)[0], saved, loss_sum, diverged_at
        )

    def save(
        self, step: int, frozen: Params, state: TrainState, evaluated: Params | None = None
    ) -> None:
        """The resume state goes first: a checkpoint that a kill cuts off is rewritten from it.
        `evaluated` are the checkpoint's weights, where they are not the state's."""
        self.lock.require_held()
        params, resume = trees.merge(frozen, state.params), self.directory.resume
        if step > self.start:
            progress = {"loss_sum": state.loss_sum, "diverged_at": state.diverged_at}
            self.directory.write_state(step, {"params": params, **state.optimizer, **progress})
        checkpoints = self.directory.checkpoints
        if step in self.checkpoint_steps and (step > self.start or not checkpoints.is_intact(step)):
            checkpoints.write(step, trees.merge(params, evaluated or {}), origin(self.config))
        kept = [saved for saved in resume.steps if saved <= step]
        for saved in set(resume.steps) - set(kept[-1 if step == self.config.total_steps else -2 :]):
            resume.remove(saved)

    def _require_same_run(self, held: Config) -> None:
        config, path = self.config, self.directory.path
        reached = max(self.directory.resume.steps + self.directory.checkpoints.steps, default=0)
        free = {
            "init.run",
            *stored.FILE_SETTINGS,
            *(stored.LENGTH_SETTINGS if config.total_steps >= reached else ()),
        }
        there, here = (flatten(one.to_dict()) | dict.fromkeys(free) for one in (held, config))
        differences = stored.differences(there, here)
        digests = (
            file_source.digests(held.task, held.data),
            file_source.digests(config.task, config.data),
        )
        differences += [
            f"data.{name} gives other problems"
            for name in file_source.FILES
            if len({x.get(name) for x in digests}) > 1
        ]
        if not differences and not self._has_same_parent(held):
            differences = [f"init.run gives other weights than it did from {held.init.run}"]
        if differences:
            remedy = "Choose another workdir"
            if held.seeds != config.seeds:
                remedy += ", and join runs that differ only in seeds with `arithjax merge`"
            elif config.total_steps < reached < held.total_steps:
                remedy += f", or end this run where it is, with train.steps={reached}"
            raise InputError(
                f"{path} holds a run with another config: {'; '.join(differences)}. {remedy}."
            )
        if config.total_steps != held.total_steps and not self.may_change_length(reached):
            raise InputError(
                f"{path} cannot be extended or ended early: optimizer.schedule is cosine, and its "
                f"learning rate has already decayed towards step {held.total_steps:,}. Choose "
                "another workdir."
            )

    def _has_same_parent(self, held: Config) -> bool:
        """Weights are compared, not paths, so that a moved study goes on."""
        if self.parent is None or self.config.init.run is None:
            return True
        gone = not RunDirectory(self.config.init.run).exists
        if gone and self.config.init.run == held.init.run and self.directory.resume.steps:
            return True
        return self.graft is not None and self.graft.parent["digest"] == self.parent["digest"]
