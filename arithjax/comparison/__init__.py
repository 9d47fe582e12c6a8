"""Compares runs, or their saved tables, seed by seed."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.comparison.output import draw
from arithjax.comparison.significance import difference, holm
from arithjax.comparison.sources import Measured, Source, measure
from arithjax.errors import InputError
from arithjax.toolkit.statistics import as_independent

__all__ = ["compare", "differences", "plot_comparison"]

_RESULTS = (
    "difference",
    "low",
    "high",
    "p_value",
    "p_holm",
    "seeds",
    "baseline_seeds",
    "test",
    "seeds_needed",
)


def compare(
    runs: Mapping[str, Source], analysis: Any, *, metric: str | None = None, **options: Any
) -> pd.DataFrame:
    """Tests each later run's difference from the first.

    Args:
      runs: by label, runs, their directories, or tables that `analyze` gave or saved.
      analysis: as for `analyze`, or "metrics" for the training log.
      metric: needed if the analysis gives several.
      **options: as for `analyze`.

    Returns:
      A row for each later run and grouping, with its `difference`, the 95% interval `low` and
      `high`, `p_value`, and `p_holm` over all rows; and each side's step and decoder.
      docs/comparing.md has the other columns.

    Example:
      >>> runs = {"untrained": run.untrained(), "trained": run}
      >>> arithjax.compare(runs, "accuracy", metric="digit_accuracy")[["run", "test", "seeds"]]
             run    test  seeds
      0  trained  paired      2
    """
    return differences(measure(runs, analysis, metric, options))


def plot_comparison(
    runs: Mapping[str, Source],
    analysis: Any,
    *,
    metric: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """Draws what `compare` tests: every seed, and each mean's interval.

    Args:
      runs, analysis, metric: as for `compare`.
      ax: axes of your own to draw in.
      **options: as for `compare`.

    Example:
      >>> figure = arithjax.plot_comparison({"a": run, "b": run}, "metrics", metric="loss")
    """
    return draw(measure(runs, analysis, metric, options), ax)


def differences(measured: Measured) -> pd.DataFrame:
    """A group that only one side has gets a row too, without a difference."""
    (name, first), *later = measured.tables.items()
    baselines, rows = _groups(first, measured.groupings), []
    for label, table in later:
        groups = _groups(table, measured.groupings)
        if not groups.keys() & baselines.keys():
            raise InputError(
                f"{label} and {name} share no value of {', '.join(measured.groupings)}."
            )
        for key, either in (groups | baselines).items():
            own, baseline = (x.get(key, either.iloc[:0]) for x in (groups, baselines))
            row = {"run": label} | {x: either[x].iloc[0] for x in measured.groupings}
            for side in measured.sides:
                row |= {side: table[side].iloc[0], f"baseline_{side}": first[side].iloc[0]}
            values = (as_independent(x["value"], x, measured.metric) for x in (baseline, own))
            row |= dict.fromkeys(_RESULTS, float("nan")) | difference(*values)
            for prefix, run, group in ("", label, own), ("baseline_", name, baseline):
                lost = measured.diverged[run]
                row[f"{prefix}censored"], row[f"{prefix}diverged"] = group["censored"].sum(), lost
                row[f"{prefix}missing"] = max(measured.seeds[run] - lost - len(group), 0)
            rows.append(row)
    table = pd.DataFrame(rows)
    return table.assign(p_holm=holm(table["p_value"])).astype({"seeds_needed": "Int64"})


def _groups(table: pd.DataFrame, groupings: list[str]) -> dict[Any, pd.DataFrame]:
    # As text, since a spreadsheet may have changed a column's type.
    keys = [table[name].astype("string").fillna("").to_numpy() for name in groupings]
    return dict(list(table.set_index("seed").groupby(keys or [lambda _: ""], sort=False)))
