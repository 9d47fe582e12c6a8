"""A grid of runs in one call. Points that differ only in traced settings train as one ensemble."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from arithjax import backend
from arithjax.config import make_config, resolve
from arithjax.config.fields import build, flatten
from arithjax.config.naming import default_workdir, settings_name
from arithjax.config.schema import Config
from arithjax.ensemble import cluster
from arithjax.errors import InputError
from arithjax.reporting import saved
from arithjax.reporting.logs import sweep_curves
from arithjax.reporting.phases import phase_diagram
from arithjax.run import PathLike, Run
from arithjax.storage import files, outputs
from arithjax.toolkit import style
from arithjax.training.cohort import evaluated_alike
from arithjax.training.loop import require_room, train_runs
from arithjax.training.machine import MachineSettings
from arithjax.training.progress import say
from arithjax.training.writer import RunWriter

MAX_POINTS = 1000
_MARKER = "sweep.json"


def sweep(
    config: Any, over: Mapping[str, Iterable[Any]], workdir: PathLike | None = None, **machine: Any
) -> pd.DataFrame:
    """Trains `config` at every combination of the values in `over`, each as an ordinary run.

    Args:
      config: as for `train`.
      over: for each setting's dotted path, its values.
      workdir: by default a readable name under runs/.
      **machine: as for `train`.

    Returns:
      The final metrics: seed, step, metric, value, each swept setting, and `run`, the point's
      directory under `workdir`. They are also saved there, as sweep.csv and sweep.png; and for two
      settings, a phase diagram as phases.png. An earlier sweep's move to earlier/.

    Example:
      >>> table = arithjax.sweep("c2:ar,tiny", {"optimizer.weight_decay": [0.1]}, "runs/decay")
      >>> set(table.run)
      {'weight_decay=0.1'}
    """
    backend.initialize()
    settings, configs = build(MachineSettings, machine), _grid(config, over)
    folder = files.absolute(sweep_workdir(config, None, over) if workdir is None else workdir)
    files.require_own(folder, _MARKER, "sweep")
    points = [{path: flatten(one.to_dict())[path] for path in over} for one in configs]
    workdirs = [folder / settings_name(point) for point in points]
    writers = list(map(RunWriter, evaluated_alike(configs, workdirs), workdirs))

    cluster.require_one_job(workdir=folder)
    require_room(writers, settings, folder)
    cluster.on_leader(lambda: _mark(folder))
    train_runs(writers, settings)
    logs = []
    for writer, point in zip(writers, points, strict=True):
        cells = {path: v if isinstance(v, int | float) else str(v) for path, v in point.items()}
        logs.append(
            Run(writer.directory.path, _trained=writer.config).metrics.assign(
                **cells, run=writer.directory.path.name
            )
        )
    final = pd.concat([log[log["step"] == log["step"].max()] for log in logs], ignore_index=True)

    def save() -> None:
        note = outputs.save(_contents(folder, final, logs, list(over)), {"points": points})
        if settings.progress:
            say(note)

    cluster.on_leader_at_length(save)
    return final


def sweep_workdir(config: Any, spec: str | None, over: Mapping[str, Any]) -> Path:
    base = default_workdir(
        resolve(config), config if isinstance(config, str | os.PathLike) else spec
    )
    return base.with_name(
        "-".join([base.name, "over", *(path.rpartition(".")[2] for path in over)])
    )


def _grid(config: Any, over: Mapping[str, Iterable[Any]]) -> list[Config]:
    axes = [
        [v] if isinstance(v, str) or not isinstance(v, Iterable) else list(v) for v in over.values()
    ]
    if not axes or not 0 < math.prod(map(len, axes)) <= MAX_POINTS:
        raise InputError(f"over must give settings with values, for 1 to {MAX_POINTS:,} points.")
    grid = [
        resolve(make_config(config, dict(zip(over, values, strict=True))))
        for values in itertools.product(*axes)
    ]
    for path in over:
        if any(path not in flatten(one.to_dict()) for one in grid):
            raise InputError(f"over takes single settings, and {path} is a group of them.")
    # Two spellings of a value are one point.
    return list(dict.fromkeys(grid))


def _mark(folder: Path) -> None:
    """Empty until the sweep's record takes its place."""
    if not (folder / _MARKER).exists():
        files.write_file(folder / _MARKER, "")


def _contents(
    folder: Path, final: pd.DataFrame, logs: list[pd.DataFrame], over: list[str]
) -> dict[Path, bytes]:
    with style.styled():
        figures = {"sweep.png": sweep_curves(logs)}
    if len(over) == 2:
        figures["phases.png"] = phase_diagram(logs, *over)
    pictures = {folder / name: style.render(figure, "png") for name, figure in figures.items()}
    return {folder / "sweep.csv": saved.to_csv(final).encode()} | pictures
