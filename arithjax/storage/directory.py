"""The files of one run, and its description in run.json."""

import dataclasses
import importlib.metadata
import json
import os
import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

import arithjax
from arithjax.config import Config, resolve, stored
from arithjax.config.components import Component, name_of
from arithjax.errors import InputError, StorageError
from arithjax.storage import files, migrate
from arithjax.storage.metrics import MetricsFile
from arithjax.storage.migrate import FORMAT
from arithjax.storage.snapshots import Snapshots
from arithjax.tasks import file_source

if TYPE_CHECKING:
    import pandas as pd

_DESCRIPTION = "run.json"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def origin(config: Config) -> dict[str, Any]:
    """What each checkpoint records of the run that made it."""
    facts = {"format": FORMAT, "settings": stored.identity(config), "data": config.task.digest}
    return facts | file_source.digests(config.task, config.data)


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = files.absolute(path)
        self.checkpoints = Snapshots(self.path / "checkpoints")
        self.resume = Snapshots(self.path / "resume")
        self.metrics = MetricsFile(self.path / "metrics.csv")

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.path / _DESCRIPTION)  # noqa: PTH113 (Path.is_file can raise)

    @property
    def is_imported(self) -> bool:
        """Whether its weights were trained elsewhere."""
        return "imported" in (self.description()["parent"] or {})

    def require_own(self) -> None:
        files.require_own(self.path, _DESCRIPTION, "run")

    def clear_unfinished(self) -> None:
        """Removes what a killed trainer was writing. Call it with the lock held."""
        self.checkpoints.clear_unfinished()
        self.resume.clear_unfinished()
        for name in _DESCRIPTION, self.metrics.path.name:
            for path in self.path.glob(f"{name}.*{files.PARTIAL}"):
                path.unlink()

    def config(self, own: Config | None = None) -> Config:
        """What run.json says, once it has been checked against what trained the weights.

        Args:
          own: a config whose components are used, where run.json names them.
        """
        values = self.description()["config"]
        for kind, part in vars(own).items() if own else ():
            group = values.get(kind)
            if isinstance(part, Component) and isinstance(group, dict):
                group |= {"name": name_of(type(part))} if group.get("name") == part.name else {}
        try:
            config = resolve(values)
            # The task at hand has drawn its problems already, which takes seconds for a long one.
            if own and own.task == config.task:
                config = dataclasses.replace(config, task=own.task)
            config = self.resolve_data(config, own_copies=True)
        except InputError as error:
            raise InputError(f"{self.path / _DESCRIPTION}: {error}") from error
        recorded = migrate.origin(self.checkpoints.origin())
        now = json.loads(json.dumps(origin(config)))
        # Settings that a component has gained since are no edit, and a graft's source may move.
        implied = stored.implied_by(vars(config))
        then = implied | (recorded or now)["settings"] | {"init.run": config.init.run}
        here = {path: x for path, x in (implied | now["settings"]).items() if path in then}
        if edited := stored.differences(then, here):
            raise StorageError(
                f"{self.path / _DESCRIPTION} has been edited, and no longer describes the "
                f"checkpoints: {'; '.join(edited)}. Put their values back."
            )
        if recorded and recorded["data"] != now["data"]:
            raise InputError(
                f"The task {config.task.name!r} now gives other problems or answers than "
                f"{self.path} was trained on. Restore its code, or train in another workdir."
            )
        for name in file_source.FILES:
            if recorded and recorded.get(name) != now.get(name):
                raise StorageError(
                    f"{self._copy(name)} has been edited since training. Restore it."
                )
        return config

    def resolve_data(self, config: Config, *, own_copies: bool = False) -> Config:
        """Fills in what `config` leaves to its files, to what this directory already holds, and to
        the cost of an evaluation.

        Args:
          own_copies: whether the run's copies of the files are read even if those are there.
        """
        held = None
        if self.exists:
            settings = self.description()["config"]
            config, held = migrate.as_begun(config, settings), settings.get("data", {})
            config = _evaluated_as_before(config, settings.get("eval", {}))
        paths = file_source.files_of(config.data)
        for name, path in paths.items():
            gone = held and held.get(name) == path and not Path(path).expanduser().exists()
            if (own_copies or gone) and self._copy(name).exists():
                paths[name] = str(self._copy(name))
        stream = config.data.stream
        if not config.task.can_stream(config.data):
            if stream:
                raise InputError(
                    "data.stream is for uniform resampling of a task that outgrows its pool."
                )
            stream = None
        elif stream is None:
            # A run that began on the pool stays on it.
            stream = held is None or bool(held.get("stream"))
        data = dataclasses.replace(config.data, stream=stream)
        config = dataclasses.replace(config, data=file_source.with_files(config.task, data, paths))
        amount = dataclasses.replace(config.eval, every=config.eval_every, size=config.eval_size)
        return dataclasses.replace(config, eval=amount)

    def keep_problems(self, config: Config) -> None:
        """So that the run opens and resumes without the user's files."""
        for name, path in file_source.files_of(config.data).items():
            if not self._copy(name).exists():
                files.write_file(self._copy(name), file_source.as_csv(path, config.task))

    def _copy(self, setting: str) -> Path:
        return self.path / "problems" / f"{setting.removesuffix('_file')}.csv"

    def gap(self, log: "pd.DataFrame", config: Config, last: int) -> str | None:
        """What the training log lacks, up to the checkpoint `last`."""
        due = [
            *range(0, last + 1, config.eval_every),
            *([last] if last == config.total_steps else []),
        ]
        return None if self.is_imported else self.metrics.gap(log, config.seeds, due)

    def read_state(self, step: int, config: Config) -> dict[str, Any]:
        """All that training needs to go on from `step`."""
        state, made_by = self.resume.read(step), self.resume.origin(step)
        return migrate.resume_state(state, made_by, config.optimizer, step)

    def write_state(self, step: int, state: dict[str, Any]) -> None:
        self.resume.write(step, state, {"format": FORMAT})

    def description(self) -> dict[str, Any]:
        path = self.path / _DESCRIPTION
        if not self.exists:
            inside = sorted(found.parent.name for found in self.path.glob(f"*/{_DESCRIPTION}"))
            hint = f" Runs inside it: {', '.join(inside)}." if inside else ""
            raise StorageError(f"{self.path} is not a run: it has no {_DESCRIPTION}.{hint}")
        try:
            description = json.loads(path.read_bytes())
            version = description["format"]
            if version > FORMAT:
                raise StorageError(
                    f"{self.path} is in format {version}, and this arithjax reads up to format "
                    f"{FORMAT}. Upgrade arithjax."
                )
            shapes = {"config": dict, "parent": dict | None, "environments": list}
            if not all(isinstance(description[key], shape) for key, shape in shapes.items()):
                raise TypeError
            return migrate.description(description)
        except OSError as error:
            raise StorageError(f"{path} cannot be read: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError) as error:
            raise StorageError(f"{path} is damaged, or is not an arithjax run's.") from error

    def describe(
        self, config: Config, parent: dict[str, Any] | None, probes: dict[str, Any], step: int
    ) -> None:
        """Records the config, and the software and device that train it from `step` on."""
        environments = self.description()["environments"] if self.exists else []
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        now = {
            "python": platform.python_version(),
            "libraries": {"arithjax": arithjax.__version__, **versions},
            "device": jax.local_devices()[0].device_kind,
            "device_count": jax.device_count(),
        }
        if not environments or environments[-1] | now != environments[-1]:
            environments.append({"from_step": step, **now})
        description = {
            "format": FORMAT,
            "config": stored.stored(config),
            "parent": parent,
            "environments": environments,
            "probes": probes,
        }
        files.write_file(self.path / _DESCRIPTION, json.dumps(description, indent=2) + "\n")


def _evaluated_as_before(config: Config, stored_eval: dict[str, Any]) -> Config:
    """Fills in the `eval` settings that `config` leaves open with those that the run began with."""
    every = config.eval.every or stored_eval.get("every")
    size = config.eval.size or stored_eval.get("size")
    return dataclasses.replace(
        config, eval=dataclasses.replace(config.eval, every=every, size=size)
    )
