"""The steps that each seed needs to reach an accuracy, read from the training log."""

from collections.abc import Iterator
from typing import ClassVar

import pandas as pd

from arithjax import Analysis, Run
from arithjax.toolkit import (
    POSITIVE,
    SHARE,
    MakePanels,
    Record,
    last_step,
    nth_line,
    option,
    points,
    records,
    select,
)


def steps_to_threshold(curves: pd.DataFrame, threshold: float) -> pd.Series:
    """By seed, the first step whose value is at least `threshold`, or NaN."""
    reached = curves[curves["value"] >= threshold].groupby("seed")["step"].min()
    return reached.reindex(curves["seed"].unique()).astype(float)


class Thresholds(Analysis):
    """steps to reach an accuracy"""

    name = "thresholds"
    takes_problems = False
    bounds: ClassVar = {"steps": POSITIVE, "never_reached": SHARE}

    thresholds: tuple[float, ...] = option(
        (0.7, 0.9), "the accuracies to reach (default: 0.7,0.9)", 0, 1
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        return list(self._records(run.metrics_until(step)))

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        for axes, metric in zip(panels(2), ("steps", "never_reached"), strict=True):
            by_split = select(last_step(table), metric).groupby("split")
            lines = {x: nth_line(i) for i, x in enumerate(("train", "held_out", "test"))}
            series = {x.replace("_", "-"): (rows, lines[x]) for x, rows in by_split}
            points(axes, series, "threshold", sorted(table["threshold"].dropna().unique()))
            label = "steps, of the seeds that get there" if metric == "steps" else "never reached"
            axes.set(xlabel="exact match", ylabel=label)

    def _records(self, log: pd.DataFrame) -> Iterator[Record]:
        for split in "train", "held_out", "test":
            curves = select(log, f"{split}_accuracy")
            # A curve that does not start at 0 cannot tell the first step.
            curves = curves[curves["seed"].isin(curves.loc[curves["step"] == 0, "seed"])]
            for threshold in dict.fromkeys(self.thresholds):
                for seed, first in steps_to_threshold(curves, threshold).items():
                    metrics = {"never_reached": pd.isna(first)}
                    metrics |= {} if pd.isna(first) else {"steps": first}
                    yield from records(
                        metrics, {"seed": seed, "split": split, "threshold": threshold}
                    )
