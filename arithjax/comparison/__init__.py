"""Compares runs, or their saved tables, seed by seed."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithjax.analysis.differences import difference, holm
from arithjax.comparison.output import draw
from arithjax.comparison.sources import Measured, Source, measure
from arithjax.errors import InputError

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
      **options: as for `analyze`. By default each run has its last step and its own first decoder.

    Returns:
      A row for each later run and grouping, with its `difference`, the 95% interval `low` and
      `high`, `p_value`, and `p_holm` over all rows. docs/comparing.md has the other columns.

    Example:
      >>> runs = {"untrained": run.untrained(), "trained": run}
      >>> arithjax.compare(runs, "accuracy", metric="digit_accuracy")[["run", "test", "seeds"]]
             run    test  seeds
      0  trained  paired      2
    """
    return differences(measure(runs, analysis, metric, options))


def plot_comparison(
    runs: Mapping[str, Source], analysis: Any, *, metric: str | None = None, **options: Any
) -> Figure:
    """Draws what `compare` tests, with the same arguments: every seed, and each mean's interval.

    Example:
      >>> figure = arithjax.plot_comparison({"a": run, "b": run}, "metrics", metric="loss")
    """
    return draw(measure(runs, analysis, metric, options))


def differences(measured: Measured) -> pd.DataFrame:
    def groups(table: pd.DataFrame) -> dict[tuple[str, ...], pd.DataFrame]:
        # As text, since a saved table may have lost a column's type.
        keys = [table[name].astype("string").fillna("") for name in measured.groupings]
        return dict(
            list(
                table.set_index("seed").groupby(
                    [key.to_numpy() for key in keys] or [lambda _: ""], sort=False
                )
            )
        )

    (name, first), *later = measured.tables.items()
    baselines, rows = groups(first), []
    for label, table in later:
        pairs = [(baselines[key], own) for key, own in groups(table).items() if key in baselines]
        if not pairs:
            raise InputError(
                f"{label} and {name} share no value of {', '.join(measured.groupings)}."
            )
        for baseline, own in pairs:
            row = {"run": label} | {column: own[column].iloc[0] for column in measured.groupings}
            row |= dict.fromkeys(_RESULTS, float("nan")) | difference(
                baseline["value"], own["value"]
            )
            row |= {
                "censored": own["censored"].sum(),
                "baseline_censored": baseline["censored"].sum(),
            }
            rows.append(
                row
                | {
                    "diverged": measured.diverged[label],
                    "baseline_diverged": measured.diverged[name],
                }
            )
    table = pd.DataFrame(rows)
    return table.assign(p_holm=holm(table["p_value"])).astype({"seeds_needed": "Int64"})
