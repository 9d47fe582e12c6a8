"""A study's tables, as its report reads them."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from arithjax.config.schema import Config
from arithjax.errors import InputError, unknown
from arithjax.run import Run
from arithjax.toolkit.plots import select
from arithjax.toolkit.statistics import as_independent, estimate, limits_of
from arithjax.toolkit.tables import COLUMNS, interval

LOG = "metrics"


@dataclass(frozen=True)
class Results:
    """What a study's claims, figures and sections are given.

    Attributes:
      parts: those that have all of their conditions.
      labels, configs: by condition.
      tables: by analysis and condition, the tidy tables. "metrics" is the training log.
      gaps: by analysis and condition, why there was too little data for a table.
      opened: the runs, unless there are only saved tables.

    Example:
      >>> tables = {"metrics": {"ar": run.metrics}}
      >>> results = arithjax.studies.Results("tiny", set(), {}, {"ar": run.config}, tables)
      >>> results.by_seed("metrics", "ar", "loss").index.tolist()
      [0, 1]
    """

    scale: str
    parts: set[str]
    labels: dict[str, str]
    configs: dict[str, Config]
    tables: dict[str, dict[str, pd.DataFrame]]
    gaps: dict[str, dict[str, str]] = field(default_factory=dict)
    opened: dict[str, Run] | None = None

    @property
    def runs(self) -> dict[str, Run]:
        """By condition. A report that reads them cannot be written from saved tables."""
        if self.opened is None:
            raise InputError(
                "This study reads results.runs, and --report-only has only tables. Read "
                "results.configs, or list what it measures among a condition's analyses."
            )
        return self.opened

    def rows(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.DataFrame:
        """One metric's rows at every step; none if the analysis had too little data."""
        if name not in self.configs:
            raise unknown("condition", name, self.configs)
        if name in self.gaps.get(analysis, ()):
            return pd.DataFrame(columns=list(dict.fromkeys([*COLUMNS, *groups])), dtype=float)
        if (table := self.tables.get(analysis, {}).get(name)) is None:
            raise InputError(f"The condition {name!r} does not list {analysis!r} in its analyses.")
        for grouping in groups.keys() - set(table):
            raise unknown(
                f"grouping of {analysis}", grouping, table.columns.drop(["metric", "value"])
            )
        return select(table, metric, **groups)

    def final(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.DataFrame:
        """`rows`, at the last step unless `step` is given."""
        last = self.configs[name].total_steps if name in self.configs else None
        return self.rows(analysis, name, metric, **{"step": last} | groups)

    def by_seed(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.Series:
        """Each seed's mean over the `final` rows."""
        rows = self.final(analysis, name, metric, **groups)
        return as_independent(rows.groupby("seed")["value"].mean(), rows, metric)

    def cell(self, analysis: str, name: str, metric: str, **groups: Any) -> str:
        """`by_seed` as text: its mean, deviation and interval."""
        limits = limits_of(self.rows(analysis, name, metric), metric)
        return interval(
            estimate(self.by_seed(analysis, name, metric, **groups), limits), spread=True
        )

    def diverged(self, name: str) -> dict[int, int]:
        """For each seed that did, the step."""
        steps = self.rows(LOG, name, "diverged_at").groupby("seed")["value"].min()
        return steps.astype(int).to_dict()

    def label(self, name: str, text: str | None = None) -> str:
        """The condition's name, or `text`, with its count of diverged seeds if it has any."""
        count = len(self.diverged(name))
        return (text or self.labels[name]) + (f" ({count} diverged)" if count else "")
