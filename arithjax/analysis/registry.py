"""Applies an analysis, by name, to a run's checkpoints."""

import importlib
import warnings
from types import ModuleType
from typing import Any

import pandas as pd

from arithjax.analysis.options import ANALYSES, Options
from arithjax.analysis.subject import Row, Subject
from arithjax.config.fields import build, coerce, normalize_name
from arithjax.errors import InputError, NotEnoughData, StorageError, unknown
from arithjax.run import PathLike, Run
from arithjax.tasks.base import find_task

_COLUMNS = ["seed", "step", "metric", "value"]


def analyze(run: Run | PathLike, name: str, **options: Any) -> pd.DataFrame:
    """One analysis as a tidy table: seed, step, metric, value, and a column for each grouping.

    A seed that has diverged has a single row, `diverged_at`, so that it is counted but enters no
    mean. docs/analyses.md lists the analyses and their options.
    """
    run = run if isinstance(run, Run) else Run(run)
    module, entry = _module_of(name), ANALYSES[normalize_name(name)]
    for option in options:
        if option not in ("step", *entry.options):
            raise unknown(f"option of {name}", option, ("step", *entry.options))
    if not applies(name, run):
        raise InputError(f"{name} is for the {entry.task} task, and this run's is {run.task.name}.")
    given = {option: value for option, value in options.items() if value is not None}
    subject = Subject(run, build(Options, given))

    found: list[Row] = []
    for step in _steps(run, subject.options.step):
        try:
            healthy = [run.seeds[index] for index in subject.healthy(step)]
        except StorageError as error:
            if "all" not in subject.options.step:
                raise
            warnings.warn(f"{error} Step {step:,} is left out.", stacklevel=2)
            continue
        measured = module.measure(subject, step) if healthy else []
        diverged = [
            {"seed": seed, "metric": "diverged_at", "value": run.diverged.get(seed, step)}
            for seed in run.seeds
            if seed not in healthy
        ]
        found += [row | {"step": step} for row in (*measured, *diverged)]
    if all(row["metric"] == "diverged_at" for row in found):
        why = (
            f"every seed has diverged ({run.diverged})" if found else "there is nothing to measure"
        )
        raise NotEnoughData(f"No result from {name} on {run.path}: {why}.")
    return tidy(pd.DataFrame(found))


def applies(name: str, run: Run) -> bool:
    task = ANALYSES[normalize_name(name)].task
    return task is None or isinstance(run.task, find_task(task))


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Puts the four fixed columns first, and keeps whole numbers whole in groupings with gaps."""
    groupings = table.drop(columns=_COLUMNS)
    whole = [name for name, x in groupings.select_dtypes("number").items() if not (x % 1).any()]
    return pd.concat([table[_COLUMNS], groupings.astype(dict.fromkeys(whole, "Int64"))], axis=1)


def _module_of(name: str) -> ModuleType:
    if normalize_name(name) not in ANALYSES:
        raise unknown("analysis", name, ANALYSES)
    return importlib.import_module(f"{__package__}.{ANALYSES[normalize_name(name)].module}")


def _steps(run: Run, asked: tuple[str, ...]) -> list[int]:
    if "all" in asked:
        return list(run.steps)
    steps = [None if word == "last" else coerce(word, int, "step") for word in asked or ("last",)]
    return sorted({run.checkpoint(step) for step in steps})
