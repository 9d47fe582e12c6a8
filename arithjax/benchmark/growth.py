"""What a whole run costs beyond its steps, and how that grows with its size."""

import contextlib
import functools
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from arithjax.benchmark.ours import fresh_ensemble
from arithjax.benchmark.workers import Contender, in_worker
from arithjax.config import Config, preset, resolve
from arithjax.run import train
from arithjax.training.ensemble import QUICK_STEPS
from arithjax.training.loop import SAVE_SECONDS
from arithjax.training.writer import RunWriter

_BASE: dict[str, Any] = {"seeds": (0, 1), "train.epochs": 20, "data.size": 1600}
_TENFOLD: dict[str, dict[str, Any]] = {
    "base: 2 seeds, 20 epochs, 1,600 problems": {},
    "10 x seeds": {"seeds": tuple(range(20))},
    "10 x epochs": {"train.epochs": 200},
    "10 x training set": {"data.size": 16_000},
}


def overhead(scale: str, precision: str) -> pd.DataFrame:
    """Times an epoch, an evaluation and a save, and scales each by how often a run has it."""
    rows = []
    for variant in "ar", "mdm":
        config = resolve(preset(f"c2:{variant},{scale}", {"train.precision": precision}))
        with tempfile.TemporaryDirectory() as folder:
            rows.append({"run": f"c2:{variant},{scale}"} | in_worker(_overhead, config, folder))
    return pd.DataFrame(rows)


def scaling(scale: str, precision: str) -> pd.DataFrame:
    """Whole `train` calls, each in a new process, after one that fills the compilation cache."""
    rows = []
    for label, overrides in _TENFOLD.items():
        for length in {"train.steps": 1, "train.epochs": None}, {}:
            settings = _BASE | overrides | length | {"train.precision": precision}
            setup = functools.partial(_whole_run, f"c2:mdm,{scale}", settings)
            with contextlib.closing(Contender(label, [setup], 1, 1)) as run:
                measured = {"seconds": run.first_step_seconds, "peak GB": run.peak_bytes / 1e9}
        rows.append({f"c2:mdm,{scale}": label} | measured)
    return pd.DataFrame(rows)


def _overhead(config: Config, folder: str) -> dict[str, float]:
    writer, ensemble = RunWriter(config, folder), fresh_ensemble(config)

    def seconds(action: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(action, number=1, repeat=4)[1:])

    first = QUICK_STEPS * config.steps_per_epoch
    epoch = seconds(lambda: ensemble.advance(first, first + config.steps_per_epoch))
    training = epoch * config.total_steps / config.steps_per_epoch
    evaluation = seconds(lambda: ensemble.evaluate(first)) * (
        config.total_steps // config.eval_every + 1
    )
    save = seconds(
        lambda: writer.save(config.total_steps, ensemble.frozen[0], ensemble.states()[0])
    )
    saving = save * (len(writer.checkpoint_steps) + training // SAVE_SECONDS)
    total = training + evaluation + saving
    return {
        "hours": total / 3600,
        "evaluation %": 100 * evaluation / total,
        "saving %": 100 * saving / total,
    }


def _whole_run(spec: str, overrides: dict[str, Any]) -> Callable[[int], None]:
    def run(_: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            train(preset(spec, overrides), Path(folder), progress=False)

    return run
