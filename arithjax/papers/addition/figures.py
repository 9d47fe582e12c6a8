"""The addition report's figures. A condition has one colour in all of them."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax import Transformer
from arithjax.analysis.gaussian import NORMS, draw_theory
from arithjax.papers.addition.claims import (
    IN_DISTRIBUTION,
    OUT_OF_DISTRIBUTION,
    accuracy,
    alignment,
    main_decoder,
)
from arithjax.papers.addition.conditions import MAIN, MINIBATCH
from arithjax.studies import Results
from arithjax.toolkit import (
    BLUE,
    GREEN,
    GREY,
    OLIVE,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    LineStyle,
    curve,
    heat_map,
    legend_below,
    new_figure,
    share_axis,
    step_axis,
)

_COLORS = {
    "ar_c2": VERMILION,
    "ar_resampled": ORANGE,
    "mdm_c2": BLUE,
    "mdm_resampled": SKY,
    "ar_c2_sequence": PURPLE,
    "ar_resampled_sequence": GREEN,
    "mdm_c2_sequence": OLIVE,
}


def line_of(name: str, dash: str = "-") -> LineStyle:
    """A main condition's retrained and batch-64 runs share its colour; the latter are dashed."""
    if name in MINIBATCH:
        return LineStyle(_COLORS[name.removesuffix("_minibatch")], "--")
    return LineStyle(_COLORS[name.removesuffix("_retrain")], dash)


def accuracy_by_carries(
    results: Results, names: Iterable[str], *, both_orders: bool = False
) -> Figure:
    """Figures 2 and 3, with the same problems split by cascade length beside them."""
    figure, (carries, cascade) = new_figure(2, height=5)
    for axes, x, suffix in (carries, "n_carry", ""), (cascade, "cascade", "_by_cascade"):
        for name in names:
            orders = {main_decoder(name): ("", "-")}
            if both_orders and name.startswith("mdm"):
                orders["left_to_right"] = (", left to right", "--")
            for decoder, (note, dash) in orders.items():
                rows = results.final("accuracy", name, f"exact_match{suffix}", decoder=decoder)
                curve(axes, rows, x, results.label(name) + note, line_of(name, dash))
        baseline = results.final("accuracy", "ar_c2", f"lookback_baseline{suffix}")
        curve(axes, baseline, x, "one-digit lookback rule", LineStyle("black", ":"))
        share_axis(axes, "held-out exact match")
    carries.axvspan(
        0, max(IN_DISTRIBUTION), color=GREY, alpha=0.08, lw=0, label="carry counts in training"
    )
    carries.set_xlabel("number of carries")
    cascade.set_xlabel("longest cascade through pairs that sum to 9")
    legend_below(figure, columns=2)
    return figure


def alignment_panels(results: Results, names: Iterable[str]) -> Figure:
    figure, (over_training, against_accuracy) = new_figure(2, height=4.6)
    for name in names:
        rows = results.rows("alignment", name, "linear_alignment")
        curve(over_training, rows, "step", results.label(name), line_of(name))
        seeds = alignment(results, name), accuracy(results, name, OUT_OF_DISTRIBUTION)
        _scatter(against_accuracy, *seeds, name)
    step_axis(over_training, log=True)
    share_axis(over_training, "linear alignment")
    against_accuracy.set(
        xlabel="final linear alignment of a seed", ylabel="its accuracy at 3 to 6 carries"
    )
    legend_below(figure, columns=2)
    return figure


def theorem(results: Results) -> Figure:
    figure, (theory, closed, general) = new_figure(3, height=4.6)
    index = ["seed", "perturbation_norm"]
    draw_theory(theory, _model(results).d_model)
    for axes, metric, title in (
        (closed, "predicted_error", "Theorem 6.2"),
        (general, "predicted_error_general", "equation 5"),
    ):
        for name in MAIN:
            predicted, measured = (
                results.final("gaussian_theory", name, m, perturbation_norm=NORMS).set_index(index)[
                    "value"
                ]
                for m in (metric, "measured_error")
            )
            _scatter(axes, predicted, measured, name, results.label(name))
        axes.axline((0, 0), slope=1, color=GREY, lw=0.8, label="measured = predicted")
        axes.set(
            xlabel=f"error predicted by {title}", ylabel="measured error", title="Trained models"
        )
    legend_below(figure, columns=4)
    return figure


def steering(results: Results) -> Figure:
    figure, (along, random) = new_figure(2)
    for axes, metric, title in (
        (along, "flip_rate", "Along the carry direction"),
        (random, "random_flip_rate", "Along a random direction"),
    ):
        for name in MAIN:
            curve(
                axes,
                results.final("steering", name, metric),
                "strength",
                results.label(name),
                line_of(name),
            )
        axes.set(
            title=title,
            xlabel="move, in distances between the carry centres",
            ylabel="share of c_2 moved by one",
            ylim=(-0.02, 1.02),
        )
    legend_below(figure, columns=4)
    return figure


def pair_group(results: Results) -> Figure:
    figure, panels = new_figure(len(MAIN), columns=2, height=3.3)
    for axes, name in zip(panels, MAIN, strict=True):
        x, y = (results.final("pair_group", name, metric) for metric in ("pc1", "pc2"))
        if x.empty:
            continue
        for carry, color, marker in (0, "black", "o"), (1, OLIVE, "^"):
            side = (rows.loc[rows["carry_in"] == carry, "value"] for rows in (x, y))
            axes.plot(*side, marker, color=color, label=f"carry in = {carry}", alpha=0.8)
        first, second = (
            results.by_seed("pair_group", name, f"pc{n}_share").iloc[0] for n in (1, 2)
        )
        axes.set(xlabel=f"PC1 ({first:.0%} of variance)", ylabel=f"PC2 ({second:.0%})")
        axes.set_title("{}: pair {} + {}".format(MAIN[name], *divmod(x["pair"].iloc[0], 10)))
        axes.set_aspect("equal", adjustable="datalim")
    legend_below(figure)
    return figure


def attention(results: Results) -> Figure:
    heads = min(_model(results).n_heads, 4)
    figure = Figure((6 * heads, 2.5 * len(MAIN)), layout="constrained")
    grid, image = figure.subplots(len(MAIN), heads, squeeze=False), None
    answer = [f"c{digit}" for digit in range(8, 0, -1)]
    a, b = ([f"{letter}{digit}" for digit in range(6, 0, -1)] for letter in "ab")
    keys = ["bos", *a, "+", *b, "=", "eoi", *answer, "eos"]
    for row, name in zip(grid, MAIN, strict=True):
        for head, axes in enumerate(row):
            if len(rows := results.final("answer_attention", name, "attention", head=head)):
                image = heat_map(axes, rows, "slot", "key", vmin=0, vmax=0.6)
            axes.set_xticks(range(len(keys)), keys, fontsize=7, rotation=90)
            axes.set_yticks(range(8), answer, fontsize=7)
            axes.set(title=f"{MAIN[name]}, head {head}", xlabel="attends to", ylabel="predicts")
    if image:
        figure.colorbar(image, ax=grid, label="mean attention", shrink=0.4, extend="max")
    return figure


def _scatter(axes: Axes, x: pd.Series, y: pd.Series, name: str, label: str | None = None) -> None:
    axes.plot(
        *x.align(y, join="inner"),
        line_of(name).marker,
        color=line_of(name).color,
        ms=4,
        alpha=0.75,
        label=label,
    )


def _model(results: Results) -> Transformer:
    model = results.configs["ar_c2"].model
    assert isinstance(model, Transformer)
    return model
