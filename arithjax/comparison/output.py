"""A comparison as a figure, and as text."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.comparison.sources import Measured
from arithjax.toolkit import style
from arithjax.toolkit.plots import curve, nth_line, points, step_axis


def draw(measured: Measured, ax: Axes | None = None) -> Figure:
    groupings = measured.groupings
    tables = {_with_sides(label, measured): table for label, table in measured.tables.items()}
    with style.styled():
        figure, (axes,) = style.new_figure(height=4.6, ax=ax)
        if groupings == ["step"]:
            for index, (label, table) in enumerate(tables.items()):
                line = nth_line(index)
                curve(axes, table, "step", label, line)
                axes.plot(table["step"], table["value"], ".", color=line.color, alpha=0.3, ms=3)
            step_axis(axes)
        else:
            series = {
                label: (
                    table.assign(
                        place=table[groupings].astype("string").fillna("").agg(", ".join, axis=1)
                        if groupings
                        else ""
                    ),
                    nth_line(index),
                )
                for index, (label, table) in enumerate(tables.items())
            }
            points(axes, series, "place")
            axes.set_xlabel(", ".join(groupings))
        title = "Each seed, and the mean with its 95% interval"
        if any(table["censored"].any() for table in tables.values()):
            title += "\nSeeds that never got there stand at the last step"
        axes.set(ylabel=measured.metric, title=title)
        style.legend_below(figure, ax=ax)
    return figure


def _with_sides(label: str, measured: Measured) -> str:
    """With its step and decoder, where the runs differ in them."""
    firsts = pd.DataFrame(
        {x: table[measured.sides].iloc[0] for x, table in measured.tables.items()}
    )
    own = firsts.loc[firsts.nunique(axis="columns") > 1, label]
    return ", ".join([label, *(f"{name} {value}" for name, value in own.items())])


def as_text(table: pd.DataFrame, measured: Measured) -> str:
    counts = [
        name
        for name in table
        if name.endswith(("censored", "diverged", "missing")) and not table[name].any()
    ]
    shown = table.drop(columns=counts).astype({"seeds_needed": float})
    notes = [
        f"difference: {measured.metric}, less that of {next(iter(measured.tables))}.",
        "low, high: its 95% interval. p_holm: the p-value, corrected for all of these rows.",
        "seeds_needed: about how many seeds in each run would settle a difference of that size.",
    ]
    if any("censored" in name for name in shown):
        notes.append("censored: seeds that never got there, and count at the last step.")
    if any("missing" in name for name in shown):
        notes.append("missing: seeds that have no finite value there.")
    return "\n".join(
        [shown.to_string(index=False, na_rep="-", float_format="{:.4g}".format), "", *notes]
    )
