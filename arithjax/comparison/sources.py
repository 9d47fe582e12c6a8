"""One metric of each run, from the run or from a saved table."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from arithjax.comparison.groupings import SIDES, groupings_of, is_by_head, spelled_alike
from arithjax.config.fields import coerce, normalize_name
from arithjax.decoders import GREEDY, NAMES, is_bare, naming
from arithjax.errors import InputError, unknown
from arithjax.reporting.saved import read_table
from arithjax.run import PathLike, Run
from arithjax.toolkit.analyzing import analyze, named
from arithjax.toolkit.statistics import declared
from arithjax.toolkit.tables import COLUMNS, tidy

Source: TypeAlias = Run | PathLike | pd.DataFrame

LOG = "metrics"

_DECODERS = (GREEDY, *NAMES)


class Measured(NamedTuple):
    """Each run's rows of one metric, with a column `censored`.

    Attributes:
      sides: of step, decoder and its settings, those that have one value in each run.
      seeds, diverged: how many seeds each run has, and how many of them diverged.
    """

    metric: str
    groupings: list[str]
    sides: list[str]
    tables: dict[str, pd.DataFrame]
    seeds: dict[str, int]
    diverged: dict[str, int]


def measure(
    runs: Mapping[str, Source], analysis: Any, metric: str | None, options: dict[str, Any]
) -> Measured:
    if not isinstance(runs, Mapping) or len(runs) < 2:
        raise InputError('compare needs two runs or more, by label: {"a": run, "b": run}.')
    opened = {str(label): _open(source) for label, source in runs.items()}
    whole, matched = _tables(opened, analysis, metric, options)
    first = sorted(set(next(iter(whole.values()))["metric"]) - {"diverged_at"})
    if metric is None and len(first) != 1:
        raise InputError(f"Name the metric to compare: one of {', '.join(first)}.")
    metric = metric or first[0]
    _require_logged_alike(opened, analysis, metric)
    tables = spelled_alike({label: _rows(label, table, metric) for label, table in whole.items()})
    if options.get("heads") != "own" and not matched and any(map(is_by_head, tables.values())):
        raise InputError(
            f"{metric} is by head, and heads can be matched only between runs, not saved tables. "
            "Give the runs; or heads=own, to pair heads by their numbers."
        )
    if any(table["censored"].any() for table in tables.values()):
        # No run may count steps that another had no chance to reach.
        horizon = min(table["step"].max() for table in tables.values())
        for table in tables.values():
            table["censored"] |= table["value"] > horizon
            table["value"] = table["value"].clip(upper=horizon)

    is_sampled = all({"decoder", "setting"} <= set(table) for table in tables.values())
    sides = [
        name
        for name in ((*SIDES, "setting", "temperature") if is_sampled else SIDES)
        if all(name in table and table[name].nunique() == 1 for table in tables.values())
    ]
    live = [label for label, source in opened.items() if isinstance(source, Run)]
    seeds = {label: table["seed"].nunique() for label, table in whole.items()}
    diverged = {
        label: x.loc[x["metric"] == "diverged_at", "seed"].nunique() for label, x in whole.items()
    }
    return Measured(metric, groupings_of(tables, sides, live), sides, tables, seeds, diverged)


def labelled(words: Sequence[str]) -> dict[str, Source]:
    """From the command line's [LABEL=]PATH. A study's one table stands for all its conditions."""
    if (
        len(words) == 1
        and Path(words[0]).is_file()
        and "condition" in (table := read_table(words[0]))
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


def _require_logged_alike(
    opened: dict[str, Run | pd.DataFrame], analysis: Any, metric: str
) -> None:
    """Refuses numbers from logs that would differ even for the same weights."""
    runs = {label: source for label, source in opened.items() if isinstance(source, Run)}
    for setting in _eval_settings_behind(analysis, metric):
        values = {label: getattr(run.config.eval, setting) for label, run in runs.items()}
        if len(set(values.values())) > 1:
            listed = ", ".join(f"{value} in {label}" for label, value in values.items())
            raise InputError(
                f"eval.{setting} is {listed}, which alone changes {metric!r}. Train the runs with "
                f"one eval.{setting}, or compare an analysis of their checkpoints, such as "
                "accuracy."
            )


def _eval_settings_behind(analysis: Any, metric: str) -> tuple[str, ...]:
    """Returns the names of the settings of evaluation on which a metric depends."""
    name = normalize_name(analysis) if isinstance(analysis, str) else getattr(analysis, "name", "")
    if name == "thresholds":
        return "every", "size"
    if name != LOG or metric in ("weight_norm", "gradient_norm"):
        return ()
    return ("every",) if metric == "loss" else ("size",)


def _open(source: Source) -> Run | pd.DataFrame:
    if isinstance(source, Run):
        return source
    if not isinstance(source, pd.DataFrame):
        return read_table(source) if Path(source).expanduser().is_file() else Run(source)
    if missing := [column for column in COLUMNS if column not in source]:
        raise InputError(
            f"The table needs the columns {', '.join(COLUMNS)}, and lacks {missing[0]}."
        )
    try:
        table = tidy(source.astype({"seed": int, "step": int, "value": float}))
    except ValueError as error:
        raise InputError(
            f"The table must have numbers under seed, step and value: {error}"
        ) from error
    table.attrs = source.attrs
    return table


def _tables(
    opened: dict[str, Run | pd.DataFrame],
    analysis: Any,
    metric: str | None,
    options: dict[str, Any],
) -> tuple[dict[str, pd.DataFrame], bool]:
    """Each source's whole table, and whether their heads have been matched."""
    name, kind = normalize_name(analysis) if isinstance(analysis, str) else None, named(analysis)
    fields = {x.name for x in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    all_live = all(isinstance(source, Run) for source in opened.values())
    matched = all_live and "heads_like" in fields and metric in kind.by_head
    offered = {label: _decoders(source) for label, source in opened.items()}
    shared = [x for x in next(iter(offered.values())) if all(x in own for own in offered.values())]

    tables, first = {}, next(iter(opened.values()))
    for label, source in opened.items():
        decoder = (shared or offered[label])[:1]
        if isinstance(source, Run) and name != LOG:
            own: dict[str, Any] = {"decoders": decoder} if name == "accuracy" else {}
            # As an object, it is not swept.
            own |= {"decoders": source.decoder(decoder[0]) or GREEDY} if name == "sampling" else {}
            own |= {"heads_like": first} if matched else {}
            tables[label] = analyze(source, analysis, **own | options)
        else:
            table = source.metrics if isinstance(source, Run) else source
            chosen = _chosen(table, {"decoders": decoder} | options)
            tables[label] = declared(chosen, kind) if kind else chosen
    return tables, matched or (all_live and "heads_like" not in fields)


def _decoders(source: Run | pd.DataFrame) -> list[str]:
    """The default first."""
    if isinstance(source, Run):
        return list(source.decoders)
    held = set(source["decoder"].dropna()) if "decoder" in source else set()
    return [name for name in _DECODERS if name in held] + sorted(held - set(_DECODERS))


def _chosen(table: pd.DataFrame, options: dict[str, Any]) -> pd.DataFrame:
    """The rows of a log or a saved table that the options ask for."""
    for option in options.keys() - {"step", "decoders", "heads"}:
        raise unknown("option of a log or a saved table", option, ["step", "decoders", "heads"])
    words = coerce(options.get("step", "last"), tuple[str, ...], "step")
    if "all" not in words:
        steps = [table["step"].max() if x == "last" else coerce(x, int, "step") for x in words]
        for step in set(steps) - set(table["step"]):
            raise InputError(f"A table has no step {step}: its last is {table['step'].max()}.")
        table = table[table["step"].isin(steps)]
    if "decoder" in table:
        chosen = [_of_decoder(table, x) for x in naming.listed(options["decoders"])]
        table = table[np.any([table["decoder"].isna(), *chosen], axis=0)]
    return table.copy()


def _of_decoder(table: pd.DataFrame, given: naming.DecoderLike) -> pd.Series:
    """Its rows. `sampling` has the settings in a column of their own, and a name takes them all."""
    names = table["decoder"]
    if is_bare(given):
        wanted = normalize_name(given) if isinstance(given, str) else given.name
        names = names.map(normalize_name) if isinstance(given, str) else names
    else:
        if "setting" in table:
            names = (names + ":" + table["setting"]).str.removesuffix(":none")
        is_label = isinstance(given, str) and (names == given).any()
        wanted = str(given) if is_label else naming.label(given, naming.built(given, {}))
    if not (names == wanted).any():
        raise unknown("decoder of a saved table", wanted, names.dropna().unique())
    return names == wanted


def _rows(label: str, table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A seed that never reached a threshold is censored at the last step."""
    never = (table["metric"] == "never_reached") & (table["value"] == 1) & (metric == "steps")
    rows = table.assign(
        value=table["value"].mask(never, table["step"]),
        metric=table["metric"].mask(never, metric),
        censored=never,
    )
    rows = rows[(rows["metric"] == metric) & np.isfinite(rows["value"])]
    if rows.empty:
        raise unknown(f"metric of {label}", metric, table["metric"].unique())
    return rows.dropna(axis="columns", how="all")
