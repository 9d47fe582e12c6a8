"""A comparison as a figure, and as text."""

import pandas as pd
from matplotlib.figure import Figure

from arithjax.comparison.sources import Measured
from arithjax.reporting import style
from arithjax.reporting.plots import curve, points, step_axis


def draw(measured: Measured) -> Figure:
    groupings = measured.groupings
    tables = {_with_sides(label, measured): table for label, table in measured.tables.items()}
    with style.styled():
        figure, (axes,) = style.panels(height=4.6)
        if groupings == ["step"]:
            for index, (label, table) in enumerate(tables.items()):
                line = style.nth_line(index)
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
                    style.nth_line(index),
                )
                for index, (label, table) in enumerate(tables.items())
            }
            points(axes, series, "place")
            axes.set_xlabel(", ".join(groupings))
        censored = any(table["censored"].any() for table in tables.values())
        title = "Each seed, and the mean with its 95% interval"
        axes.set(
            ylabel=measured.metric,
            title=title + "\nSeeds that never got there stand at the last step" * censored,
        )
        style.legend_below(figure)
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
        *["censored: seeds that never got there, and count at the last step."]
        * any("censored" in name for name in shown),
        *["missing: seeds that have no finite value there."]
        * any("missing" in name for name in shown),
    ]
    return "\n".join(
        [shown.to_string(index=False, na_rep="-", float_format="{:.4g}".format), "", *notes]
    )
