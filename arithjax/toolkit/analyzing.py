"""Applies an analysis to a run's checkpoints, and makes one tidy table of what it gives."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from arithjax.config.components import find, lookup
from arithjax.config.fields import build, coerce
from arithjax.errors import InputError, NotEnoughData, StorageError, unknown
from arithjax.run import PathLike, Run
from arithjax.tasks.files import read_problems
from arithjax.toolkit.base import Analysis
from arithjax.toolkit.statistics import declared
from arithjax.toolkit.tables import ADDED_COLUMNS, tidy

Measure = Callable[[Run, int], Any]

MACHINE_OPTIONS = ("seeds_at_once", "memory_gb")


def analyze(run: Run | PathLike, name: str | Analysis | Measure, **options: Any) -> pd.DataFrame:
    """Applies one analysis to a run. docs/analyses.md lists the analyses and their options.

    Args:
      run: a run, or its directory.
      name: an analysis's name; or any `function(run, step)` that gives a table with the columns
        `seed`, `metric` and `value`.
      **options: `step`, which is one or more checkpoints or "all"; `problems`, a file's path or
        anything that `Run.predict` takes, in place of the run's own; `seeds_at_once` and
        `memory_gb`, as for `Run.with_machine`; and the analysis's own.

    Returns:
      A tidy table: seed, step, metric, value, and a column for each grouping. A seed that has
      diverged has a single row, `diverged_at`, so that it is counted but enters no mean.

    Example:
      >>> def bias(run, step):
      ...     largest = run.params(step)["unembed"]["bias"].max(axis=1)
      ...     return {"seed": run.seeds, "metric": "bias", "value": largest}
      >>> arithjax.analyze(run, bias, step=0).value.tolist()
      [0.0, 0.0]
    """
    run = run if isinstance(run, Run) else Run(run)
    options = {option: value for option, value in options.items() if value is not None}
    if machine := {name: options.pop(name) for name in MACHINE_OPTIONS if name in options}:
        run = run.with_machine(**machine)
    asked = coerce(options.pop("step", ()), tuple[str, ...], "step")
    label, measure, run = _prepared(run, name, options)

    tables = []
    for step in _steps(run, asked):
        try:
            kept = set(itertools.compress(run.seeds, run.healthy(step)))
        except StorageError as error:
            if "all" not in asked:
                raise
            warnings.warn(f"{error} Step {step:,} is left out.", stacklevel=2)
            continue
        table = _checked(measure(run, step) if kept else [], run, label)
        diverged_at = run.diverged if len(kept) < len(run.seeds) else {}
        lost = [
            (seed, "diverged_at", diverged_at.get(seed, step))
            for seed in run.seeds
            if seed not in kept
        ]
        parts = (
            table[table["seed"].isin(kept)],
            pd.DataFrame(lost, columns=["seed", "metric", "value"]),
        )
        tables += [part.assign(step=step) for part in parts if len(part)]
    if all((table["metric"] == "diverged_at").all() for table in tables):
        why = (
            f"every seed has diverged ({run.diverged})" if tables else "there is nothing to measure"
        )
        raise NotEnoughData(f"No result from {label} on {run.path}: {why}.")
    return declared(tidy(pd.concat(tables, ignore_index=True)), named(name))


def named(analysis: Any) -> Any:
    """What a name stands for, if it is an analysis's. Anything else stands for itself."""
    return lookup("analysis", analysis) if isinstance(analysis, str) else analysis


def applies(analysis: type[Analysis], run: Run) -> bool:
    return not analysis.task or any(isinstance(run.task, find("task", x)) for x in _tasks(analysis))


def _tasks(analysis: type[Analysis]) -> tuple[str, ...]:
    return coerce(analysis.task, tuple[str, ...], "task")


def options_of(analysis: type[Analysis]) -> list[str]:
    problems = ["problems"] if analysis.takes_problems else []
    return list(dict.fromkeys(["step", *problems, *_fields(analysis)]))


def _prepared(run: Run, name: Any, options: dict[str, Any]) -> tuple[str, Measure, Run]:
    """What to call the analysis, its function, and the run to give that."""
    if isinstance(name, Analysis):
        name, options = type(name), {x: getattr(name, x) for x in _fields(type(name))} | options
    if isinstance(problems := options.get("problems"), str | os.PathLike):
        options["problems"] = read_problems(problems)
    analysis: Any = find("analysis", name) if isinstance(name, str) else name
    is_function = not isinstance(analysis, type)
    label = getattr(analysis, "__name__", type(analysis).__name__) if is_function else analysis.name
    allowed = ["step", "problems"] if is_function else options_of(analysis)
    for option in options.keys() - allowed:
        raise unknown(f"option of {'a function' if is_function else label}", option, allowed)
    if "problems" in options and (is_function or "problems" not in _fields(analysis)):
        run = run.with_held_out(options.pop("problems"))
    if is_function:
        return label, analysis, run
    if not applies(analysis, run):
        raise InputError(
            f"{label} is for the {' or '.join(_tasks(analysis))} task, and this run's is "
            f"{run.task.name}."
        )
    return label, build(analysis, options).measure, run


def _fields(analysis: type[Analysis]) -> list[str]:
    return [field.name for field in dataclasses.fields(analysis)]


def _checked(measured: Any, run: Run, label: str) -> pd.DataFrame:
    table = pd.DataFrame(measured)
    if measured is not None and table.empty:
        return pd.DataFrame(columns=["seed", "metric", "value"])
    if missing := [column for column in ("seed", "metric", "value") if column not in table]:
        raise InputError(
            f"{label} must give a table with seed, metric and value; it lacks {missing[0]}."
        )
    if strangers := set(table["seed"].tolist()) - set(run.seeds):
        raise InputError(
            f"{label} gave seed {strangers.pop()}: give values from run.seeds, not indices."
        )
    if taken := [column for column in table if column in ADDED_COLUMNS]:
        raise InputError(f"{label} gave a column {taken[0]!r}, which summaries use: rename it.")
    if table.drop(columns="value").duplicated().any():
        raise InputError(
            f"{label} gave a seed several values of one metric, which would count as several "
            "seeds. Average them, or add a column that tells them apart."
        )
    return table.astype({"value": float})


def _steps(run: Run, asked: tuple[str, ...]) -> list[int]:
    if "all" in asked:
        # Warns if the last is not there.
        if run.config.total_steps not in run.steps:
            run.checkpoint()
        return list(run.steps)
    steps = [None if word == "last" else coerce(word, int, "step") for word in asked or ("last",)]
    return sorted({run.checkpoint(step) for step in steps})
