"""The figure of each analysis of one run."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.analysis.gaussian import error_rate, theory_check
from arithjax.analysis.registry import COLUMNS, analyze, named
from arithjax.analysis.statistics import declared
from arithjax.config.fields import normalize_name
from arithjax.errors import InputError
from arithjax.reporting import circuits, style
from arithjax.reporting.logs import learning_curves
from arithjax.reporting.plots import curve, points, select, share_axis, step_axis
from arithjax.reporting.style import GREY, LineStyle, nth_line
from arithjax.run import PathLike, Run

_THEORY_NORM, _PAPER_WIDTH = 4, 256
_MOST_PANELS = 9
_EACH_SEED = "mean with its 95% interval, and each seed"


class Panel(NamedTuple):
    """`x` is the grouping along the axis at one checkpoint; over several, the step is."""

    label: str
    metrics: tuple[str, ...]
    x: str | None = None


_PANELS = {
    "failures": [
        Panel("failure rate", ("failure_rate",)),
        Panel("failures", ("missed_carry_failures", "spurious_carry_failures", "other_failures")),
    ],
    "geometry": [Panel("mean cosine", ("s_center", "s_within"), "group")],
    "svm_decoding": [Panel("5-fold accuracy", ("accuracy", "shuffled_accuracy"), "site")],
    "alignment": [
        Panel("PC1's share of variance", ("linear_alignment", "untrained_linear_alignment")),
        Panel("the direction's share of variance", ("direction_share", "shuffled_direction_share")),
        Panel("cosine of the two", ("pc1_cosine", "shuffled_pc1_cosine")),
    ],
    "steering": [Panel("digits moved by one", ("flip_rate", "random_flip_rate"), "strength")],
    "probes": [
        Panel("probe accuracy", ("accuracy", "untrained_accuracy", "shuffled_accuracy"), "target")
    ],
    "erasure": [Panel("exact match", ("exact_match", "erased_exact_match", "random_exact_match"))],
    "representation": [
        Panel("participation ratio", ("participation_ratio",)),
        Panel("cosine with the previous checkpoint", ("checkpoint_cosine",)),
    ],
    "predictability": [Panel("conditional entropy (bits)", ("entropy_bits",), "branch")],
    "gaussian_theory": [
        Panel(
            "error rate",
            ("measured_error", "predicted_error", "predicted_error_general"),
            "perturbation_norm",
        )
    ],
}


def plot_analysis(
    run: Run | PathLike, name: Any, table: pd.DataFrame | None = None, **options: Any
) -> Figure:
    """An analysis's figure, as `arithjax analyze` draws it.

    Args:
      run, name, **options: as for `analyze`.
      table: what `analyze` gave, if you have it already.

    Returns:
      A matplotlib figure.

    Example:
      >>> arithjax.plot_analysis(run, "accuracy", size=70).savefig("accuracy.png")
    """
    run = run if isinstance(run, Run) else Run(run)
    if table is not None and options:
        raise InputError("Give the analysis's table or its options, not both.")
    table = analyze(run, name, **options) if table is None else declared(table.copy(), named(name))
    name = normalize_name(getattr(name, "name", None) or getattr(name, "__name__", name))
    with style.styled():
        if name in circuits.FIGURES:
            figure = circuits.FIGURES[name](table)
        elif name == "accuracy":
            figure = _accuracy(run, table)
        elif name == "thresholds":
            figure = learning_curves(run.metrics)
        else:
            figure = _generic(run, name, table)
        seeds = table.loc[table["metric"] != "diverged_at", "seed"].nunique()
        at = f", step {table['step'].max():,}" if table["step"].nunique() == 1 else ""
        other = " with other weights" if run._stand_in else ""
        title = f"{name} of {run.path.name[:50]}{other}: {seeds} seed(s){at}"
        figure.suptitle("\n".join([title, *circuits.findings(table)]), fontsize=10.5)
        style.legend_below(figure, columns=2 * len(figure.axes[:2]))
    return figure


def draw_theory(axes: Axes, dim: int) -> None:
    """Theorem 6.2 and equation 5 against alignment, with their Monte Carlo check."""
    dense = np.linspace(0.02, 1, 100)
    axes.plot(dense, error_rate(dense, dim, _THEORY_NORM), color="black", label="Theorem 6.2")
    check = theory_check(dim, _THEORY_NORM, [0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
    general = check[check["covariance"] == "general"]
    axes.plot(
        general["alignment"], general["formula"], "--", color=GREY, label="equation 5, 1/k spectrum"
    )
    axes.plot(check["alignment"], check["monte_carlo"], "x", color="black", label="Monte Carlo")
    title = f"Gaussian data, d = {dim}, perturbation norm {_THEORY_NORM}"
    axes.set(xlabel="linear alignment P", ylabel="error rate", title=title)


def _accuracy(run: Run, table: pd.DataFrame) -> Figure:
    figure, (axes,) = style.panels(height=4.6)
    metrics, trained_on = set(table["metric"]), select(table, "trained_on")["value"]
    left_out = "exact_match_with_trained_on" in metrics and "exact_match" in metrics
    held_out = len(trained_on) and (left_out or not trained_on.any())
    if "exact_match" not in metrics:
        table = table.replace({"metric": {"exact_match_with_trained_on": "exact_match"}})
    matches = select(table, "exact_match").dropna(axis="columns", how="all")
    feature = next(iter(matches.columns.drop(["seed", "step", "metric", "value", "decoder"])), None)
    if table["step"].nunique() > 1:
        first = select(table, "exact_match", decoder=matches["decoder"].iloc[0])
        _draw(run, axes, first, Panel("", ("exact_match",), feature))
    elif feature is None:
        points(axes, {"exact match": (matches, nth_line(0))}, "decoder")
        axes.set_xlabel("decoder")
    else:
        series = {
            str(name): (rows, nth_line(i))
            for i, (name, rows) in enumerate(matches.groupby("decoder", sort=False))
        }
        for metric in table["metric"].unique():
            if metric.endswith("_baseline"):
                series[metric.replace("_", " ")] = select(table, metric), LineStyle(GREY, ":")
        _against(axes, series, feature)
    share_axis(axes, "held-out exact match" if held_out else "exact match")
    return figure


def _generic(run: Run, name: str, table: pd.DataFrame) -> Figure:
    if name == "probes":
        table = table[table["site"] == table["site"].dropna().iloc[-1]]
    panels = _PANELS.get(name) or _guess_panels(table)
    shown = [panel for panel in panels if table["metric"].isin(panel.metrics).any()]
    figure, axes = style.panels(len(shown) + (name == "gaussian_theory"), height=4.6)
    drawn = 0
    for one, panel in zip(axes, shown, strict=False):
        _draw(run, one, table, panel, first_line=drawn)
        drawn += len(panel.metrics)
    if name == "gaussian_theory":
        draw_theory(axes[-1], getattr(run.config.model, "d_model", _PAPER_WIDTH))
    if name == "probes":
        axes[0].set_title(f"at {table['site'].iloc[0]}")
    return figure


def _guess_panels(table: pd.DataFrame) -> list[Panel]:
    """For a user's analysis: a panel for each metric, against its first grouping."""
    panels = []
    for metric, rows in table[table["metric"] != "diverged_at"].groupby("metric", sort=False):
        groupings = rows.drop(columns=COLUMNS).dropna(axis="columns", how="all")
        panels.append(Panel(str(metric), (str(metric),), next(iter(groupings), None)))
    return panels[:_MOST_PANELS]


def _draw(run: Run, axes: Axes, table: pd.DataFrame, panel: Panel, first_line: int = 0) -> None:
    tables = {metric: select(table, metric) for metric in panel.metrics}
    series = {
        m: (rows, nth_line(i))
        for i, (m, rows) in enumerate(tables.items(), first_line)
        if len(rows)
    }
    if table["step"].nunique() == 1:
        _against(axes, series, panel.x or "metric")
    else:
        if panel.x:
            # Over training the groups are the lines; controls stay in the CSV.
            groups = enumerate(tables[panel.metrics[0]].groupby(panel.x, sort=False))
            series = {f"{panel.x} = {value}": (rows, nth_line(i)) for i, (value, rows) in groups}
            axes.set_title(panel.metrics[0])
        for label, (rows, line) in series.items():
            curve(axes, rows, "step", label, line)
        step_axis(axes, log=not run.config.checkpoint.every)
    axes.set_ylabel(panel.label)


def _against(axes: Axes, series: dict[str, tuple[pd.DataFrame, LineStyle]], x: str) -> None:
    if all(pd.api.types.is_numeric_dtype(rows[x]) for rows, _ in series.values()):
        for label, (rows, line) in series.items():
            curve(axes, rows, x, label, line)
    elif x == "metric":
        points(axes, {_EACH_SEED: (pd.concat(rows for rows, _ in series.values()), nth_line(0))}, x)
    else:
        points(axes, series, x)
    axes.set_xlabel({"n_carry": "number of carries"}.get(x, x.replace("_", " ")))
