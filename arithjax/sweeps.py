"""A grid of runs in one call. Points that differ only in traced settings train as one ensemble."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from arithjax import backend
from arithjax.config import make_config
from arithjax.config.fields import build, flatten
from arithjax.config.naming import default_workdir, settings_name
from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.reporting import style, tables
from arithjax.reporting.logs import sweep_curves
from arithjax.run import PathLike
from arithjax.storage import files
from arithjax.tasks import resolve
from arithjax.training import cluster
from arithjax.training.job import Job
from arithjax.training.loop import train_jobs
from arithjax.training.machine import Machine
from arithjax.training.progress import say

MAX_POINTS = 1000
_MARKER = "sweep.json"


def sweep(
    config: Any, over: Mapping[str, Iterable[Any]], workdir: PathLike | None = None, **machine: Any
) -> pd.DataFrame:
    """Trains `config` at every combination of the values in `over`, each as an ordinary run.

    Returns:
      The final metrics: seed, step, metric, value, each swept setting, and `run`, the point's
      directory under `workdir`. They are also saved there, as sweep.csv and sweep.png.
    """
    backend.initialize()
    settings, configs = build(Machine, machine), _grid(config, over)
    folder = files.absolute(sweep_workdir(config, None, over) if workdir is None else workdir)
    files.require_own(folder, _MARKER, "sweep")
    points = [{path: flatten(one.to_dict())[path] for path in over} for one in configs]
    jobs = [
        Job(one, folder / settings_name(point)) for one, point in zip(configs, points, strict=True)
    ]

    marker = json.dumps({"over": list(over)}) + "\n"
    cluster.on_leader(lambda: files.write_file(folder / _MARKER, marker))
    train_jobs(jobs, settings)
    logs = []
    for job, point in zip(jobs, points, strict=True):
        cells = {path: v if isinstance(v, int | float) else str(v) for path, v in point.items()}
        logs.append(job.directory.metrics.table().assign(**cells, run=job.directory.path.name))
    final = pd.concat([log[log["step"] == log["step"].max()] for log in logs], ignore_index=True)
    cluster.on_leader(lambda: _save(folder, final, logs))
    if settings.progress and cluster.is_leader():
        say(f"Wrote {folder / 'sweep.csv'} and sweep.png.")
    return final


def sweep_workdir(config: Any, spec: str | None, over: Mapping[str, Any]) -> Path:
    base = default_workdir(resolve(config), config if isinstance(config, str) else spec)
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
        if path not in flatten(grid[0].to_dict()):
            raise InputError(f"over takes single settings, and {path} is a group of them.")
    # Two spellings of a value are one point.
    return list(dict.fromkeys(grid))


def _save(folder: Path, final: pd.DataFrame, logs: list[pd.DataFrame]) -> None:
    files.write_file(folder / "sweep.csv", tables.to_csv(final))
    with style.styled():
        figure = sweep_curves(logs)
    style.save(figure, folder / "sweep.png")
