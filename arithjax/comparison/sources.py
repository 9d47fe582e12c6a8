"""One metric of each run, from the run or from a saved table."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from arithjax.analysis.registry import COLUMNS, analyze, tidy
from arithjax.config.fields import coerce, normalize_name
from arithjax.errors import InputError, unknown
from arithjax.run import PathLike, Run

Source: TypeAlias = Run | PathLike | pd.DataFrame

LOG = "metrics"


class Measured(NamedTuple):
    """Each run's rows of one metric, with a column `censored`; and its diverged seeds' count."""

    metric: str
    groupings: list[str]
    tables: dict[str, pd.DataFrame]
    diverged: dict[str, int]


def measure(
    runs: Mapping[str, Source], analysis: Any, metric: str | None, options: dict[str, Any]
) -> Measured:
    if not isinstance(runs, Mapping) or len(runs) < 2:
        raise InputError('compare needs two runs or more, by label: {"a": run, "b": run}.')
    whole = {str(label): _table(source, analysis, options) for label, source in runs.items()}
    diverged = {
        label: x.loc[x["metric"] == "diverged_at", "seed"].nunique() for label, x in whole.items()
    }
    first = next(iter(whole.values()))["metric"].unique()
    if metric is None and len(first) > 1:
        raise InputError(f"Name the metric to compare: one of {', '.join(first)}.")
    metric = metric or str(first[0])
    tables = {label: _rows(label, table, metric) for label, table in whole.items()}
    if any(table["censored"].any() for table in tables.values()):
        # No run may count steps that another had no chance to reach.
        horizon = min(table["step"].max() for table in tables.values())
        for table in tables.values():
            table["censored"] |= table["value"] > horizon
            table["value"] = table["value"].clip(upper=horizon)

    columns = dict.fromkeys(name for table in tables.values() for name in table)
    groupings = [
        name
        for name in columns
        if name not in ("seed", "metric", "value", "censored", "token", "query_token", "key_token")
    ]
    for name in "step", "decoder":
        if name in groupings and all(
            table.get(name, pd.Series()).nunique() <= 1 for table in tables.values()
        ):
            groupings.remove(name)
    for label, table in tables.items():
        if lacking := [name for name in groupings if name not in table]:
            raise InputError(
                f"{label} has no grouping {lacking[0]!r} of {metric}, as the others do."
            )
        if table.duplicated(["seed", *groupings]).any():
            raise InputError(f"{label} has several values of {metric} for one seed and grouping.")
    return Measured(metric, groupings, tables, diverged)


def labelled(words: Sequence[str]) -> dict[str, Source]:
    """From the command line's [LABEL=]PATH. A study's one table stands for all its conditions."""
    if (
        len(words) == 1
        and Path(words[0]).is_file()
        and "condition" in (table := _read(Path(words[0])))
    ):
        return {
            str(name): rows.drop(columns="condition")
            for name, rows in table.groupby("condition", sort=False)
        }
    # A sweep's directories have "=" in their names.
    pairs = [
        (word, word) if Path(word).exists() or "=" not in word else word.split("=", 1)
        for word in words
    ]
    runs: dict[str, Source] = {label: path for label, path in pairs}  # noqa: C416
    if len(runs) < len(words):
        raise InputError("Two of these runs have the same label.")
    return runs


def _table(source: Source, analysis: Any, options: dict[str, Any]) -> pd.DataFrame:
    name = normalize_name(analysis) if isinstance(analysis, str) else None
    if isinstance(source, pd.DataFrame):
        table = _checked(source, "The table")
    elif not isinstance(source, Run) and Path(source).expanduser().is_file():
        table = _read(Path(source).expanduser())
    elif name == LOG:
        table = (source if isinstance(source, Run) else Run(source)).metrics
    else:
        run = source if isinstance(source, Run) else Run(source)
        return analyze(
            run, analysis, **({"decoders": run.decoders[0]} if name == "accuracy" else {}) | options
        )

    for option in options.keys() - {"step", "decoders"}:
        raise unknown("option of a log or a saved table", option, ["step", "decoders"])
    words = coerce(options.get("step", "last"), tuple[str, ...], "step")
    if "all" not in words:
        steps = [table["step"].max() if x == "last" else coerce(x, int, "step") for x in words]
        for step in set(steps) - set(table["step"]):
            raise InputError(f"A table has no step {step}: its last is {table['step'].max()}.")
        table = table[table["step"].isin(steps)]
    if "decoder" in table:
        # A run's first decoder is its default.
        wanted = coerce(
            options.get("decoders", table["decoder"].dropna()[:1]), tuple[str, ...], "decoders"
        )
        table = table[table["decoder"].isin(wanted) | table["decoder"].isna()]
    return table


def _read(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
        )
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a CSV table in UTF-8: {error}") from error
    table = table.dropna(how="all").loc[:, ~table.columns.str.startswith("Unnamed")]
    table.columns = [x.lower() if x.lower() in COLUMNS else x for x in table.columns.str.strip()]
    return _checked(table.replace(r"\s+$", "", regex=True), path)


def _checked(table: pd.DataFrame, what: object) -> pd.DataFrame:
    if missing := [column for column in COLUMNS if column not in table]:
        raise InputError(f"{what} needs the columns {', '.join(COLUMNS)}, and lacks {missing[0]}.")
    try:
        return tidy(table.astype({"seed": int, "step": int, "value": float}))
    except ValueError as error:
        raise InputError(f"{what} must have numbers under seed, step and value: {error}") from error


def _rows(label: str, table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A seed that never reached a threshold is censored at the last step."""
    never = (table["metric"] == "never_reached") & (table["value"] == 1) & (metric == "steps")
    rows = table.assign(
        value=table["value"].mask(never, table["step"]),
        metric=table["metric"].mask(never, metric),
        censored=never,
    )
    rows = rows[rows["metric"] == metric].dropna(subset="value")
    if rows.empty:
        raise unknown(f"metric of {label}", metric, table["metric"].unique())
    return rows.dropna(axis="columns", how="all")
