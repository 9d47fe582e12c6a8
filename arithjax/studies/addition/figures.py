"""The addition report's figures. A condition has one colour in all of them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from arithjax.toolkit.samples import answer_input
from arithjax.models.transformer import Transformer
from arithjax.toolkit import style
from arithjax.reporting.figures import draw_theory
from arithjax.toolkit.plots import curve, share_axis, step_axis
from arithjax.toolkit.style import GREY, LineStyle
from arithjax.studies.addition.claims import (
    IN_DISTRIBUTION,
    OUT_OF_DISTRIBUTION,
    accuracy,
    alignment,
    main_decoder,
)
from arithjax.studies.addition.conditions import MAIN
from arithjax.studies.results import Results

_COLORS = {
    "ar_c2": style.VERMILION,
    "ar_resampled": style.ORANGE,
    "mdm_c2": style.BLUE,
    "mdm_resampled": style.SKY,
    "ar_c2_sequence": style.PURPLE,
    "ar_resampled_sequence": style.GREEN,
}
_DIGIT = 2


def line_of(name: str, dash: str = "-") -> LineStyle:
    return LineStyle(_COLORS[name.removesuffix("_retrain")], dash)


def accuracy_by_carries(
    results: Results, names: Iterable[str], *, both_orders: bool = False
) -> Figure:
    """Figures 2 and 3, with the same problems split by cascade length beside them."""
    figure, (carries, cascade) = style.new_figure(2, height=5)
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
    style.legend_below(figure, columns=2)
    return figure


def alignment_panels(results: Results, names: Iterable[str]) -> Figure:
    figure, (over_training, against_accuracy) = style.new_figure(2, height=4.6)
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
    style.legend_below(figure, columns=2)
    return figure


def theorem(results: Results) -> Figure:
    figure, (theory, closed, general) = style.new_figure(3, height=4.6)
    draw_theory(theory, _model(results).d_model)
    for axes, metric, title in (
        (closed, "predicted_error", "Theorem 6.2"),
        (general, "predicted_error_general", "equation 5"),
    ):
        for name in MAIN:
            predicted, measured = (
                results.final("gaussian_theory", name, m).set_index(["seed", "perturbation_norm"])[
                    "value"
                ]
                for m in (metric, "measured_error")
            )
            _scatter(axes, predicted, measured, name, results.label(name))
        axes.axline((0, 0), slope=1, color=GREY, lw=0.8, label="measured = predicted")
        axes.set(
            xlabel=f"error predicted by {title}", ylabel="measured error", title="Trained models"
        )
    style.legend_below(figure, columns=4)
    return figure


def steering(results: Results) -> Figure:
    figure, (along, random) = style.new_figure(2)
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
    style.legend_below(figure, columns=4)
    return figure


def pair_group(results: Results) -> Figure:
    """The first seed's best-filled pair group, in its own first two principal components."""
    figure, panels = style.new_figure(len(MAIN), columns=2, height=3.3)
    for axes, name in zip(panels, MAIN, strict=True):
        run = results.runs[name]
        problems = run.training_set.take(0)
        features = run.task.feature_table(problems, _DIGIT)
        pair = pd.crosstab(features["pair"], features["carry_in"]).min(axis="columns").idxmax()
        chosen = (features["pair"] == pair).to_numpy()
        site = f"layer_{_model(results).n_layers - 1}.post_attention"
        shown = answer_input(run)
        vectors = run.activations(problems.take(chosen), site, digit=_DIGIT, answer_input=shown)[
            site
        ][0]
        axes.set_title(f"{MAIN[name]}: pair {pair // 10} + {pair % 10}")
        if len(vectors) < 3 or not np.isfinite(vectors).all():
            continue
        pca = PCA(2, svd_solver="full")
        points = pca.fit_transform(vectors)
        for carry, color, marker in (0, "black", "o"), (1, style.OLIVE, "^"):
            side = points[features["carry_in"][chosen] == carry]
            axes.plot(*side.T, marker, color=color, label=f"carry in = {carry}", alpha=0.8)
        first, second = pca.explained_variance_ratio_
        axes.set(xlabel=f"PC1 ({first:.0%} of variance)", ylabel=f"PC2 ({second:.0%})")
        axes.set_aspect("equal", adjustable="datalim")
    style.legend_below(figure)
    return figure


def attention(results: Results) -> Figure:
    """The first seed's patterns: heads have no order that seeds share, so they are not averaged."""
    heads = min(_model(results).n_heads, 4)
    figure = Figure((6 * heads, 2.5 * len(MAIN)), layout="constrained")
    grid = figure.subplots(len(MAIN), heads, squeeze=False)
    answer = [f"c{digit}" for digit in range(8, 0, -1)]
    a, b = ([f"{letter}{digit}" for digit in range(6, 0, -1)] for letter in "ab")
    keys = ["bos", *a, "+", *b, "=", "eoi", *answer, "eos"]
    for row, name in zip(grid, MAIN, strict=True):
        run = results.runs[name]
        problems, site = run.held_out.take(slice(128)), "layer_0.pattern"
        pattern = run.activations(problems, site, answer_input=answer_input(run))[site]
        first = keys.index("c8") - name.startswith("ar")
        for head, axes in enumerate(row):
            image = axes.imshow(
                pattern[0, :, head, first : first + 8].mean(axis=0), vmin=0, vmax=0.6, aspect="auto"
            )
            axes.set_xticks(range(len(keys)), keys, fontsize=7, rotation=90)
            axes.set_yticks(range(8), answer, fontsize=7)
            axes.set(title=f"{MAIN[name]}, head {head}", xlabel="attends to", ylabel="predicts")
            axes.grid(visible=False)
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
    model = results.runs["ar_c2"].config.model
    assert isinstance(model, Transformer)
    return model
