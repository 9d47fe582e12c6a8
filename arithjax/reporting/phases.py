"""The phase diagram of a sweep over two settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from arithjax.toolkit import style
from arithjax.toolkit.plots import select

_LEARNED, _DELAY = 0.9, 5
_MOST_LABELLED = 12


def phases(log: pd.DataFrame) -> pd.Series:
    """By seed: whether it generalised, and whether that came long after fitting."""
    seeds = log["seed"].unique()
    fitted, generalised = (
        select(log, metric)
        .query(f"value >= {_LEARNED}")
        .groupby("seed")["step"]
        .min()
        .reindex(seeds)
        for metric in ("train_accuracy", "held_out_accuracy")
    )
    tests = {
        "diverges": np.isin(seeds, select(log, "diverged_at")["seed"]),
        "groks": generalised >= _DELAY * fitted.clip(lower=1),
        "generalises": generalised.notna(),
        "memorises": fitted.notna(),
    }
    return pd.Series(np.select(list(tests.values()), list(tests), "no fit"), seeds)


def phase_diagram(logs: Sequence[pd.DataFrame], y: str, x: str) -> Figure:
    """Each log has its point's two settings as columns."""
    points = {(str(log[y].iloc[0]), str(log[x].iloc[0])): log for log in logs}
    rows, columns = (list(dict.fromkeys(values)) for values in zip(*points, strict=True))
    accuracy = np.full((len(rows), len(columns)), np.nan)
    with style.styled():
        figure, (axes,) = style.new_figure(height=min(2.4 + 0.55 * len(rows), 9))
        figure.set_figwidth(min(max(3 + len(columns), 7), 15))
        for (row, column), log in points.items():
            at, counts = (rows.index(row), columns.index(column)), phases(log).value_counts()
            accuracy[at] = select(log, "held_out_accuracy", step=log["step"].max())["value"].mean()
            if max(accuracy.shape) <= _MOST_LABELLED:
                text = f"{counts.index[0]}\n{counts.iloc[0]} of {counts.sum()}"
                color = "white" if accuracy[at] < 0.55 else "black"
                axes.text(at[1], at[0], text, ha="center", va="center", color=color, fontsize=9)
        image = axes.imshow(accuracy, vmin=0, vmax=1, origin="lower", aspect="auto")
        axes.set_xticks(range(len(columns)), columns)
        axes.set_yticks(range(len(rows)), rows)
        title = (
            f"The commonest phase among the seeds. To grok is to reach {_LEARNED:.0%} on held-out\n"
            f"problems at least {_DELAY} times as late as on the training set."
        )
        axes.set(xlabel=x, ylabel=y, title=title)
        axes.grid(visible=False)
        figure.colorbar(image, label="final held-out exact match, mean")
    return figure
