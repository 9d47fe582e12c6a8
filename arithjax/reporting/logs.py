"""Figures of training logs."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from arithjax.reporting import style
from arithjax.reporting.plots import curve, seed_lines, select, share_axis, step_axis
from arithjax.reporting.style import nth_look


def learning_curves(log: pd.DataFrame) -> Figure:
    figure, (axes,) = style.panels()
    for index, split in enumerate(("train", "held_out")):
        table = select(log, f"{split}_accuracy")
        label = f"{split.replace('_', '-')}, a line for each seed"
        seed_lines(axes, table, label, nth_look(index))
    step_axis(axes)
    share_axis(axes, "exact match")
    return figure


def sweep_curves(logs: Sequence[pd.DataFrame]) -> Figure:
    """Each log has its point's name in a `run` column."""
    figure, (accuracy, loss) = style.panels(2, height=4 + 0.12 * len(logs))
    for index, log in enumerate(logs):
        diverged = select(log, "diverged_at")["seed"].nunique()
        label = log["run"].iloc[0] + (f" ({diverged} diverged)" if diverged else "")
        for axes, metric in (accuracy, "held_out_accuracy"), (loss, "loss"):
            curve(axes, select(log, metric), "step", label, nth_look(index))
            step_axis(axes)
    share_axis(accuracy, "held-out exact match")
    loss.set(ylabel="training loss", ylim=(0, None))
    style.legend_below(figure, columns=2)
    return figure
