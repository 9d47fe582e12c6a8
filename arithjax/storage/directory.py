"""The files of one run, and its description in run.json."""

import importlib.metadata
import json
import os
import platform
import warnings
from typing import Any

import jax

from arithjax.errors import StorageError
from arithjax.storage import files
from arithjax.storage.metrics import MetricsFile
from arithjax.storage.snapshots import Snapshots

FORMAT = 1

_DESCRIPTION = "run.json"
_LIBRARIES = ("arithjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = files.absolute(path)
        self.checkpoints = Snapshots(self.path / "checkpoints")
        self.resume = Snapshots(self.path / "resume")
        self.metrics = MetricsFile(self.path / "metrics.csv")

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.path / _DESCRIPTION)  # noqa: PTH113 (Path.is_file can raise)

    def require_own(self) -> None:
        files.require_own(self.path, _DESCRIPTION, "run")

    def clear_unfinished(self) -> None:
        """Removes what a killed trainer was writing. Call it with the lock held."""
        self.checkpoints.clear_unfinished()
        self.resume.clear_unfinished()
        for name in _DESCRIPTION, self.metrics.path.name:
            for path in self.path.glob(f"{name}.*{files.PARTIAL}"):
                path.unlink()

    def last_good_checkpoint(self) -> int:
        """The newest intact checkpoint's step, with a warning if newer ones are damaged."""
        step, damage = self.checkpoints.newest_intact()
        if step is None:
            raise StorageError(damage or f"{self.path} has no checkpoint yet.")
        if damage:
            warnings.warn(f"{damage} Using the checkpoint at step {step:,}.", stacklevel=2)
        return step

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
        except OSError as error:
            raise StorageError(f"{path} cannot be read: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError) as error:
            raise StorageError(f"{path} is damaged, or is not an arithjax run's.") from error
        return description

    def describe(self, config: dict[str, Any], parent: dict[str, Any] | None, step: int) -> None:
        """Records the config, and the software and device that train it from `step` on."""
        environments = self.description()["environments"] if self.exists else []
        now = {
            "python": platform.python_version(),
            "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "device": jax.local_devices()[0].device_kind,
            "device_count": jax.device_count(),
        }
        if not environments or environments[-1] | now != environments[-1]:
            environments.append({"from_step": step, **now})
        description = {"config": config, "parent": parent, "environments": environments}
        text = json.dumps({"format": FORMAT, **description}, indent=2)
        files.write_file(self.path / _DESCRIPTION, text + "\n")
