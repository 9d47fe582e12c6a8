"""Figures of training logs."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from arithjax.errors import NotEnoughData
from arithjax.run import PathLike, Run
from arithjax.toolkit import style
from arithjax.toolkit.plots import (
    BLUE,
    GREY,
    VERMILION,
    LineStyle,
    curve,
    nth_line,
    seed_lines,
    select,
    share_axis,
    step_axis,
)

# Past this, colours and dashes repeat.
_MOST_NAMED = 32
_TRAIN, _HELD_OUT = ("train", LineStyle(BLUE)), ("held-out", LineStyle(VERMILION, "--"))
_TEST = "test, not known to be held out", LineStyle(GREY, "--")
_TESTED = ("held_out_accuracy", "test_accuracy")
_BY_PART = "test exact match, by part"
_PICTURE: dict[str, dict[str, tuple[str | None, LineStyle]]] = {
    "loss": {"loss": _TRAIN, "held_out_loss": _HELD_OUT, "test_loss": _TEST},
    "exact match": {
        "train_accuracy": _TRAIN,
        "held_out_accuracy": _HELD_OUT,
        "test_accuracy": _TEST,
    },
    "weight norm": {"weight_norm": (None, LineStyle(GREY))},
    "gradient norm": {"gradient_norm": (None, LineStyle(GREY))},
}


def plot_training(run: Run | PathLike) -> Figure:
    """The standard grokking picture: losses, accuracies and norms over training, on log axes.

    Args:
      run: a run, or its directory.

    Returns:
      A matplotlib figure with a thin line for each seed.

    Example:
      >>> arithjax.plot_training(run).savefig("training.png")
    """
    run = run if isinstance(run, Run) else Run(run)
    log = run.metrics.query("step > 0")
    families: dict[str, list[str]] = {}
    for metric in log["metric"].unique():
        families.setdefault(metric.partition("/")[0], []).append(metric)
    picture = dict(_PICTURE)
    parts = [x for name in _TESTED for x in families.get(name, ()) if x != name]
    # The colours of the other panels mean train and held-out.
    picture[_BY_PART] = {x: (x.partition("/")[2], nth_line(i)) for i, x in enumerate(parts, 2)}
    ours = {"diverged_at", *(metric for lines in _PICTURE.values() for metric in lines)}
    for family in (x for x in families if x not in ours):
        members = enumerate(sorted(families[family], key=lambda x: (len(x), x)))
        picture[family] = {x: (x.partition("/")[2] or None, nth_line(i)) for i, x in members}
    shown = {label: lines for label, lines in picture.items() if log["metric"].isin(lines).any()}
    if not shown:
        raise NotEnoughData(f"{run.path} has logged no training step to draw.")
    with style.styled():
        figure, panels = style.new_figure(len(shown), columns=2, height=3.2)
        further = []
        for axes, (label, lines) in zip(panels, shown.items(), strict=True):
            for metric, (name, line) in lines.items():
                if len(table := select(log, metric)):
                    seed_lines(axes, table, name, line)
            axes.set(xscale="log", xlabel="training step", ylabel=label)
            if label == _BY_PART:
                share_axis(axes, label)
                axes.set_xscale("linear")
                step_axis(axes)
                continue
            values = log.loc[log["metric"].isin(lines), "value"]
            if label == "exact match":
                share_axis(axes, label)
            elif (values > 0).any() if label in _PICTURE else (values > 0).all():
                axes.set_yscale("log")
            if label not in _PICTURE:
                further.append(axes)
        diverged = f", {len(run.diverged)} diverged" if run.diverged else ""
        figure.suptitle(f"{run.path.name[:50]}: {len(run.seeds)} seed(s){diverged}", fontsize=11)
        # Those of `eval.metrics` reuse the colours, and so have legends of their own.
        for axes in (
            x for x in further if 0 < len(x.get_legend_handles_labels()[0]) <= _MOST_NAMED
        ):
            axes.legend(ncols=2, fontsize=7)
        for drawn in (x for axes in further for x in axes.lines):
            drawn.set_label("_")
        style.legend_below(figure)
    return figure


def sweep_curves(logs: Sequence[pd.DataFrame]) -> Figure:
    """Each log has its point's name in a `run` column."""
    figure, (accuracy, loss) = style.new_figure(2, height=4 + 0.12 * min(len(logs), _MOST_NAMED))
    for index, log in enumerate(logs):
        diverged = select(log, "diverged_at")["seed"].nunique()
        label = log["run"].iloc[0] + (f" ({diverged} diverged)" if diverged else "")
        for axes, metric in (accuracy, "held_out_accuracy"), (loss, "loss"):
            curve(axes, select(log, metric), "step", label, nth_line(index))
            step_axis(axes)
    share_axis(accuracy, "held-out exact match")
    loss.set(ylabel="training loss", ylim=(0, None))
    if len(logs) <= _MOST_NAMED:
        style.legend_below(figure, columns=2)
    return figure
