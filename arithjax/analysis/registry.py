"""Applies an analysis to a run's checkpoints, and makes one tidy table of what it gives."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from arithjax.analysis.base import Analysis
from arithjax.analysis.seeds import healthy
from arithjax.analysis.statistics import Estimate, declared
from arithjax.config.components import find, registered
from arithjax.config.fields import build, coerce, normalize_name
from arithjax.errors import InputError, NotEnoughData, StorageError, unknown
from arithjax.run import PathLike, Run
from arithjax.tasks.files import read_problems

Measure = Callable[[Run, int], Any]

COLUMNS = ["seed", "step", "metric", "value"]
# The columns that summaries and studies add.
ADDED_COLUMNS = (*Estimate._fields, "diverged", "condition")


def analyze(run: Run | PathLike, name: str | Analysis | Measure, **options: Any) -> pd.DataFrame:
    """Applies one analysis to a run. docs/analyses.md lists the analyses and their options.

    Args:
      run: a run, or its directory.
      name: an analysis's name; or any `function(run, step)` that gives a table with the columns
        `seed`, `metric` and `value`.
      **options: `step`, which is one or more checkpoints or "all"; `problems`, a file's path or
        anything that `Run.predict` takes, in place of the run's own; and the analysis's own.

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
    asked = coerce(options.pop("step", ()), tuple[str, ...], "step")
    label, measure = _measure(run, name, options)
    if (problems := options.get("problems")) is not None:
        run = run._tested_on(
            read_problems(problems) if isinstance(problems, str | os.PathLike) else problems
        )

    tables = []
    for step in _steps(run, asked):
        try:
            kept = {run.seeds[index] for index in healthy(run, step)}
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
    is_name = isinstance(analysis, str)
    return registered("analysis").get(normalize_name(analysis)) if is_name else analysis


def applies(analysis: type[Analysis], run: Run) -> bool:
    return not analysis.task or any(isinstance(run.task, find("task", x)) for x in _tasks(analysis))


def _tasks(analysis: type[Analysis]) -> tuple[str, ...]:
    return coerce(analysis.task, tuple[str, ...], "task")


def options_of(analysis: type[Analysis]) -> list[str]:
    return [
        "step",
        *["problems"] * analysis.takes_problems,
        *(field.name for field in dataclasses.fields(analysis)),
    ]


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Puts the four fixed columns first, and keeps whole numbers whole in groupings with gaps."""
    groupings = table.drop(columns=COLUMNS)
    numbers = groupings.select_dtypes("number").items()
    whole = [name for name, x in numbers if not (x % 1).any() and not (x.abs() >= 2**63).any()]
    return pd.concat([table[COLUMNS], groupings.astype(dict.fromkeys(whole, "Int64"))], axis=1)


def _measure(run: Run, name: Any, options: dict[str, Any]) -> tuple[str, Measure]:
    if callable(name) and not isinstance(name, type):
        for option in options.keys() - {"problems"}:
            raise unknown("option of a function", option, ["step", "problems"])
        return getattr(name, "__name__", type(name).__name__), name
    if isinstance(name, Analysis):
        name, options = type(name), dataclasses.asdict(name) | options
    analysis: Any = name if isinstance(name, type) else find("analysis", name)
    for option in options.keys() - options_of(analysis):
        raise unknown(f"option of {analysis.name}", option, options_of(analysis))
    if not applies(analysis, run):
        raise InputError(
            f"{analysis.name} is for the {' or '.join(_tasks(analysis))} task, and this "
            f"run's is {run.task.name}."
        )
    return analysis.name, build(
        analysis, {k: v for k, v in options.items() if k != "problems"}
    ).measure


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
