"""The ways in which a tidy table is drawn: as curves, or as points by category."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from arithjax.analysis.statistics import summarize
from arithjax.reporting.style import LineStyle

_MOST_MARKERS = 20
_DODGE = 0.008
_MARGIN = 0.02
_LABEL_CHARACTERS_AN_INCH = 9


def curve(axes: Axes, table: pd.DataFrame, x: str, label: str | None, line: LineStyle) -> None:
    """The mean over seeds against `x`, with its 95% interval: a band over steps, else bars."""
    summary = summarize(table, [x]).sort_values(x)
    along, low, high = summary[x].to_numpy(float), summary["low"], summary["high"]
    if (along == along.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    if x == "step":
        axes.fill_between(along, low, high, color=line.color, alpha=0.14, lw=0)
    elif len(along):
        # Each curve stands a little to one side of the last, so that no bar hides another.
        drawn = len(axes.lines)
        along = along + _DODGE * np.ptp(along) * ((drawn + 1) // 2) * (-1) ** drawn
        axes.vlines(along, low, high, color=line.color, lw=1, alpha=0.55)
    marks: dict[str, Any] = {
        "marker": line.marker,
        "ms": 4,
        "markevery": len(along) // _MOST_MARKERS * 2 + 1,
    }
    axes.plot(along, summary["mean"], line.dash, color=line.color, label=label, **marks)


def seed_lines(axes: Axes, table: pd.DataFrame, label: str | None, line: LineStyle) -> None:
    """A line over steps for each seed: for when an interval would fill the panel, or hide them."""
    by_seed = table.pivot(index="seed", columns="step", values="value")
    # One path, broken by NaN after each seed, since ten thousand lines take a minute to draw.
    steps = np.tile([*by_seed.columns, np.nan], len(by_seed))
    values = np.pad(by_seed.to_numpy(float), ((0, 0), (0, 1)), constant_values=np.nan).ravel()
    marks: dict[str, Any] = {
        "marker": line.marker,
        "ms": 3,
        "markevery": len(steps) // _MOST_MARKERS + 1,
    }
    axes.plot(steps, values, line.dash, color=line.color, lw=0.9, label=label, **marks)


def points(
    axes: Axes,
    series: Mapping[str, tuple[pd.DataFrame, LineStyle]],
    x: str,
    order: Sequence[Any] | None = None,
) -> None:
    """For each category of `x` and each series: every seed, their mean and its 95% interval."""
    categories = list(order or pd.concat(table[x] for table, _ in series.values()).unique())
    place = {category: index for index, category in enumerate(categories)}
    for index, (label, (table, line)) in enumerate(series.items()):
        shift = 0.6 * ((index + 0.5) / len(series) - 0.5)
        table, summary = _by_seed(table, x), summarize(table, [x])
        seeds, means = (part[x].map(place).to_numpy(float) + shift for part in (table, summary))
        axes.plot(seeds + 0.05, table["value"], ".", color=line.color, alpha=0.45, ms=4)
        axes.vlines(means, summary["low"], summary["high"], color=line.color)
        axes.plot(means, summary["mean"], line.marker or "o", color=line.color, label=label, ms=5)
    inches = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    labels = [str(category) for category in categories]
    slanted: dict[str, Any] = (
        {"rotation": 30, "ha": "right"}
        if max(map(len, labels)) * len(labels) > _LABEL_CHARACTERS_AN_INCH * inches
        else {}
    )
    axes.set_xticks(range(len(labels)), labels, **slanted)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.grid(axis="x", visible=False)


def _by_seed(table: pd.DataFrame, x: str) -> pd.DataFrame:
    """A seed's mean over any further groupings."""
    return table.groupby([x, "seed"], sort=False, dropna=False)["value"].mean().reset_index()


def step_axis(axes: Axes, *, log: bool = False) -> None:
    if log:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xlim(left=-0.3)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("training step")


def share_axis(axes: Axes, label: str) -> None:
    """For values that lie between 0 and 1, though their intervals may not."""
    low = max(axes.get_ylim()[0], -_MARGIN)
    axes.set(ylabel=label, ylim=(low, 1 + _MARGIN * (1 - max(low, 0))))


def select(table: pd.DataFrame, metric: str, **groups: Any) -> pd.DataFrame:
    """The rows of one metric with the given groupings; a list stands for any of its values."""
    chosen = table["metric"] == metric
    for column, wanted in groups.items():
        chosen &= table[column].isin(np.atleast_1d(wanted).tolist())
    return table[chosen]
