"""A study's runs and analyses, as its report reads them."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from arithjax.toolkit.statistics import as_independent, estimate, limits_of
from arithjax.errors import InputError, unknown
from arithjax.toolkit.plots import select
from arithjax.reporting.tables import interval
from arithjax.run import Run


@dataclass(frozen=True)
class Results:
    """`tables` holds, by analysis and condition, the tidy tables; "metrics" is the training log."""

    scale: str
    parts: set[str]
    labels: dict[str, str]
    runs: dict[str, Run]
    tables: dict[str, dict[str, pd.DataFrame]]
    gaps: list[str]

    def rows(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.DataFrame:
        """One metric's rows at every step; none if the analysis had too little data."""
        table = self.tables.get(analysis, {}).get(name)
        if name not in self.runs:
            raise unknown("condition", name, self.runs)
        if table is None and not any(gap.startswith(f"{analysis} of ") for gap in self.gaps):
            raise InputError(f"The condition {name!r} does not list {analysis!r} in its analyses.")
        if table is None or not set(groups) <= set(table.columns):
            return pd.DataFrame({"seed": [], "step": [], "metric": [], "value": []}).reindex(
                columns=["seed", "step", "metric", "value", *_GROUPINGS]
            )
        return select(table, metric, **groups)

    def final(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.DataFrame:
        last = self.runs[name].config.total_steps if name in self.runs else None
        return self.rows(analysis, name, metric, **{"step": last} | groups)

    def by_seed(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.Series:
        """Each seed's mean over the chosen rows, at the last step unless `step` is given."""
        rows = self.final(analysis, name, metric, **groups)
        return as_independent(rows.groupby("seed")["value"].mean(), rows, metric)

    def cell(self, analysis: str, name: str, metric: str, **groups: Any) -> str:
        values = self.by_seed(analysis, name, metric, **groups)
        return interval(
            estimate(values, limits_of(self.rows(analysis, name, metric), metric)), spread=True
        )

    def label(self, name: str, text: str | None = None) -> str:
        """The condition's name, or `text`, with its count of diverged seeds if it has any."""
        count = len(self.runs[name].diverged)
        return (text or self.labels[name]) + (f" ({count} diverged)" if count else "")


# So that a figure of an analysis that gave nothing is drawn empty.
_GROUPINGS = (
    "n_carry",
    "cascade",
    "branch",
    "carry_depth",
    "output_length",
    "site",
    "perturbation_norm",
    "strength",
)
