"""What a run's weights have been trained on: by the run, and by those that it was grafted from."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from arithjax.config.components import find, settings_of
from arithjax.config.fields import build
from arithjax.config.groups import DataConfig
from arithjax.config.schema import Config
from arithjax.errors import ArithjaxError, InputError
from arithjax.storage import files, migrate
from arithjax.storage.directory import RunDirectory
from arithjax.tasks import file_source
from arithjax.tasks.base import TokenTask
from arithjax.tasks.split import Split
from arithjax.tasks.tokens import Problems

if TYPE_CHECKING:
    import pandas as pd

# A run that trained some of the weights: its `task` and `data` settings, and the task's `digest`.
Ancestor = dict[str, Any]


class Lineage:
    """What each seed of a run is known to have been trained on."""

    def __init__(self, directory: RunDirectory, config: Config) -> None:
        self._directory, self._config = directory, config

    @functools.cached_property
    def split(self) -> Split:
        return Split(self._config.task, self._config.data)

    @property
    def knows_training(self) -> bool:
        """Imported weights were trained on anything, unless `data.train_file` says what."""
        return not self._directory.is_imported or bool(self._config.data.train_file)

    @property
    def fresh(self) -> dict[str, list[Any]] | None:
        """The `weights`, `tokens` and `positions` that a graft did not copy, if recorded."""
        return (self._directory.description()["parent"] or {}).get("fresh")

    def trained_on(self, problems: Problems) -> NDArray[np.bool_]:
        """(seed, problem): which are known to have been trained on, or could have been drawn."""
        task, seeds = self._config.task, self._config.seeds
        found = np.zeros((len(seeds), problems.size), bool)
        if self.knows_training:
            found |= self.split.trained_on(problems, seeds)
        for ancestor in self.ancestors:
            split = self._split_of(ancestor)
            shared, tokens = _shared(problems, task, split.task)
            if tokens.size:
                np.logical_or.at(found.T, shared, split.trained_on(tokens, seeds).T)
        return found

    @functools.cached_property
    def leaked(self) -> NDArray[np.bool_]:
        """`trained_on` of the run's test problems."""
        if self.split.is_sealed and not self.ancestors:
            return np.zeros((len(self._config.seeds), self.split.held_out.size), bool)
        return self.trained_on(self.split.held_out)

    @property
    def holds_out(self) -> NDArray[np.bool_]:
        """By seed, whether any test problem is known not to have been trained on."""
        known = self.knows_training or bool(self._config.data.test_file)
        return np.asarray(~self.leaked.all(axis=1) & known)

    def log(self, step: int | None = None) -> tuple["pd.DataFrame", str | None]:
        """The training log, and what it lacks up to `step`, by default the last checkpoint's."""
        # The log is written before the checkpoint, so it is read after it.
        last = max(self._directory.checkpoints.steps, default=-1) if step is None else step
        directory, config = self._directory, self._config
        table = migrate.log(directory.metrics.table(), directory.description(), config, self)
        return table, directory.gap(table, config, last)

    @functools.cached_property
    def ancestors(self) -> list[Ancestor]:
        """With the paths of their problem files."""
        parent = self._directory.description()["parent"] or {}
        if "ancestors" in parent:
            return [self._with_copies(*numbered) for numbered in enumerate(parent["ancestors"])]
        if "run" not in parent:
            return []
        return migrate.ancestors(parent, self._directory.path, self._config, self._at)

    def handed_down(self, steps: Sequence[int]) -> list[Ancestor]:
        """The ancestors of a run that copies weights of these checkpoints."""
        task, data = self._config.task, dataclasses.asdict(self._config.data)
        own = {"task": settings_of(task), "data": data, "digest": task.digest}
        return [own, *self.ancestors] if any(steps) and self.knows_training else self.ancestors

    def keep(self, ancestors: Sequence[Ancestor]) -> None:
        """Copies their problem files, so that the run does without those runs."""
        for index, ancestor in enumerate(ancestors):
            for name in file_source.FILES:
                if (path := ancestor["data"][name]) and not self._copy(index, name).exists():
                    text = file_source.as_csv(path, self._task_of(ancestor))
                    files.write_file(self._copy(index, name), text)

    def _at(self, path: str | Path) -> "Lineage | None":
        other = RunDirectory(path)
        is_run = other.exists and other.path != self._directory.path
        return Lineage(other, other.config(self._config)) if is_run else None

    def _copy(self, index: int, setting: str) -> Path:
        name = f"ancestor_{index}_{setting.removesuffix('_file')}.csv"
        return self._directory.path / "problems" / name

    def _with_copies(self, index: int, ancestor: Ancestor) -> Ancestor:
        copies = {name: self._copy(index, name) for name in file_source.FILES}
        paths = {name: str(path) for name, path in copies.items() if path.exists()}
        return ancestor | {"data": ancestor["data"] | paths}

    def _split_of(self, ancestor: Ancestor) -> Split:
        return Split(self._task_of(ancestor), build(DataConfig, ancestor["data"]))

    def _task_of(self, ancestor: Ancestor) -> TokenTask:
        settings, own = dict(ancestor["task"]), self._config.task
        name, source = settings.pop("name"), f"{self._directory.path} was grafted from a run"
        try:
            task: TokenTask = build(type(own) if name == own.name else find("task", name), settings)
        except ArithjaxError as error:
            raise InputError(f"{source} whose problems cannot be told: {error}") from error
        if task.digest != ancestor["digest"]:
            raise InputError(
                f"{source} of the task {name!r}, which now gives other problems or answers. "
                "Restore its code."
            )
        return task


def _shared(problems: Problems, task: TokenTask, other: TokenTask) -> tuple[list[int], Problems]:
    """Which of `task`'s problems `other` has too, with the same answer; and its tokens of them. A
    mixture may have one in several parts."""
    if other == task:
        return list(range(problems.size)), problems
    own = enumerate(task.decode(problems))
    shared = [(row, one) for row, problem in own for one in other.counterparts(problem, task)]
    return [row for row, _ in shared], other.encode([one for _, one in shared])
