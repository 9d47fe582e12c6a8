"""The Collatz report's figures. A condition has one colour in all of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.papers.collatz.conditions import (
    BASES,
    DISTRIBUTIONS,
    INTERVENTIONS,
    OPTIMIZER_BASES,
    REFERENCE,
    base_24_grafts,
    paper_optimizer_name,
)
from arithjax.papers.collatz.measures import PROBE_SITE
from arithjax.papers.published import COLLATZ
from arithjax.studies import Results
from arithjax.toolkit import (
    GREY,
    INDIGO,
    OLIVE,
    SKY,
    VERMILION,
    LineStyle,
    curve,
    legend_below,
    new_figure,
    nth_line,
    points,
    seed_lines,
    share_axis,
    step_axis,
)

_RESIDUES, _BITS = ("parity", "mod_4", "mod_8", "mod_16"), ("parity", "bit_2", "bit_3", "bit_4")
_BRANCHES = {
    "all": LineStyle(OLIVE),
    "even": LineStyle(SKY),
    "odd": LineStyle(INDIGO),
}
_LINES = {name: nth_line(index) for index, name in enumerate(("scratch", *INTERVENTIONS))}


def probe_against_accuracy(results: Results) -> Figure:
    figure, (overall, branches) = new_figure(2, height=4.5)
    for metric, label, line in (
        ("accuracy", "parity probe", LineStyle(OLIVE)),
        ("untrained_accuracy", "parity probe, untrained encoder", LineStyle(OLIVE, ":")),
    ):
        curve(
            overall,
            results.rows("probes", "scratch", metric, target="parity", site=PROBE_SITE),
            "step",
            label,
            line,
        )
    for split, dash in ("train", "--"), ("held_out", "-"):
        rows = results.rows("metrics", "scratch", f"{split}_accuracy")
        curve(
            overall,
            rows,
            "step",
            f"{split.replace('_', '-')} exact match",
            LineStyle(_LINES["scratch"].color, dash),
        )
    for branch in "even", "odd":
        rows = results.rows("accuracy", "scratch", "exact_match", branch=branch)
        curve(branches, rows, "step", f"held-out, {branch} inputs", _BRANCHES[branch])
    return _finish(figure, ["accuracy", "held-out exact match"])


def probes_over_training(results: Results) -> Figure:
    figure, panels = new_figure(2, height=4.5)
    lines = {target: nth_line(i) for i, target in enumerate(dict.fromkeys(_RESIDUES + _BITS))}
    for axes, targets, title in zip(
        panels, (_RESIDUES, _BITS), ("Residues", "Conditional bits"), strict=True
    ):
        for target in targets:
            rows = results.rows("probes", "scratch", "accuracy", target=target, site=PROBE_SITE)
            curve(axes, rows, "step", target.replace("_", " "), lines[target])
        axes.set_title(title)
    return _finish(figure, ["probe accuracy"] * 2, columns=4)


def probe_heat_map(results: Results, step: int) -> Figure:
    figure, panels = new_figure(2)
    targets = list(dict.fromkeys(_RESIDUES + _BITS))
    for axes, metric, title in zip(
        panels, ("untrained_accuracy", "accuracy"), ("Untrained", f"At step {step:,}"), strict=True
    ):
        rows = results.rows("probes", "scratch", metric, step=step)
        axes.set(title=title, xlabel="encoder site", ylabel="probe target")
        if rows.empty:
            continue
        grid = rows.pivot_table("value", "target", "site", sort=False).loc[targets]
        image = axes.imshow(grid, vmin=0, vmax=1, aspect="auto")
        for (row, column), value in np.ndenumerate(grid):
            axes.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                fontsize=8,
                color="black" if value > 0.55 else "white",
            )
        sites = [site.split(".")[1] for site in grid.columns]
        axes.set_xticks(range(len(sites)), sites, rotation=45 if len(sites) > 3 else 0)
        axes.set_yticks(range(len(targets)), [target.replace("_", " ") for target in targets])
        axes.grid(visible=False)
        figure.colorbar(image, label="probe accuracy")
    return figure


def erasure(results: Results) -> Figure:
    figure, (accuracy, drop) = new_figure(2)
    lines = {
        "parity direction erased": LineStyle(OLIVE),
        "random direction erased": LineStyle(GREY, "--"),
    }
    curve(
        accuracy,
        results.rows("erasure", "scratch", "exact_match"),
        "step",
        "intact",
        _LINES["scratch"],
    )
    for axes, metrics in (
        (accuracy, ("erased_exact_match", "random_exact_match")),
        (drop, ("drop", "random_drop")),
    ):
        for metric, (label, line) in zip(metrics, lines.items(), strict=True):
            curve(axes, results.rows("erasure", "scratch", metric), "step", label, line)
    step_axis(drop)
    drop.set_ylabel("drop in exact match")
    return _finish(figure, ["held-out exact match"])


def interventions(results: Results, names: Sequence[str]) -> Figure:
    figure, (overall, odd) = new_figure(2, height=4.3)
    for name in names:
        curve(
            overall,
            results.rows("metrics", name, "held_out_accuracy"),
            "step",
            results.label(name),
            _LINES[name],
        )
        curve(
            odd,
            results.rows("accuracy", name, "exact_match", branch="odd"),
            "step",
            None,
            _LINES[name],
        )
    return _finish(figure, ["held-out exact match", "held-out exact match, odd inputs"], columns=4)


def each_seed(results: Results) -> Figure:
    figure, panels = new_figure(len(_LINES), height=2.9)
    for axes, (name, line) in zip(panels, _LINES.items(), strict=True):
        seed_lines(axes, results.rows("metrics", name, "held_out_accuracy"), None, line)
        axes.set_title(results.label(name))
    return _finish(figure, ["held-out exact match"] * len(panels))


def difficulty(results: Results) -> Figure:
    figure, (depth, length) = new_figure(2, height=4.3)
    for name, line in _LINES.items():
        rows = results.final("accuracy", name, "exact_match_by_carry_depth")
        odd = rows.query("carry_depth >= 0") if len(rows) else rows
        curve(depth, odd, "carry_depth", results.label(name), line)
        curve(
            length,
            results.final("accuracy", name, "exact_match_by_output_length"),
            "output_length",
            None,
            line,
        )
    for axes, label in (depth, "carry depth of an odd input"), (length, "digits in the answer"):
        axes.set_xlabel(label)
        share_axis(axes, "final held-out exact match")
    legend_below(figure)
    return figure


def bases(results: Results) -> Figure:
    figure = by_branch(results, {f"base_{base}": str(base) for base in BASES}, "base")
    published = [COLLATZ["bases"][str(base)][0] for base in BASES]
    figure.axes[0].plot(published, "x", color=VERMILION, label="all, published")
    figure.axes[0].set_ylim(-0.03, 1.03)
    figure.legends.clear()
    legend_below(figure, columns=4)
    return figure


def by_branch(results: Results, labels: dict[str, str], xlabel: str) -> Figure:
    """Each run's final accuracy on each branch."""
    figure, (axes,) = new_figure(height=4.6)
    series = {
        branch: (
            pd.concat(
                results.final("accuracy", name, "exact_match", branch=branch).assign(run=label)
                for name, label in labels.items()
            ),
            line,
        )
        for branch, line in _BRANCHES.items()
    }
    points(axes, series, "run", list(labels.values()))
    axes.set_xlabel(xlabel)
    share_axis(axes, "final held-out exact match")
    legend_below(figure)
    return figure


def exposure(results: Results) -> Figure:
    return by_branch(results, {REFERENCE: "uniform"} | DISTRIBUTIONS, "training distribution")


def optimizers(results: Results) -> Figure:
    figure, (accuracy, ratio, cosine) = new_figure(3, height=4.4)
    for index, base in enumerate(OPTIMIZER_BASES):
        for name, dash in {
            paper_optimizer_name(base, results.scale): "--",
            f"base_{base}": "-",
        }.items():
            line = LineStyle(nth_line(index + 5).color, dash)
            seed_lines(
                accuracy,
                results.rows("metrics", name, "held_out_accuracy"),
                results.label(name),
                line,
            )
            seed_lines(
                ratio, results.rows("representation", name, "participation_ratio"), None, line
            )
            seed_lines(
                cosine, results.rows("representation", name, "checkpoint_cosine"), None, line
            )
    for axes, label in (
        (ratio, "participation ratio"),
        (cosine, "cosine with the previous checkpoint"),
    ):
        step_axis(axes)
        axes.set_ylabel(label)
    return _finish(figure, ["held-out exact match"])


def transfer(results: Results) -> Figure:
    figure, (gcd, collatz) = new_figure(2)
    for axes, scratch, grafted, title in (
        (gcd, "gcd", "collatz_to_gcd", "GCD"),
        (collatz, REFERENCE, "gcd_to_collatz", "Collatz"),
    ):
        _against_scratch(axes, results, scratch, grafted, "the other task's encoder, frozen")
        axes.set_title(title)
    for value in results.by_seed("accuracy", "gcd", "always_one_baseline", kind="all").iloc[:1]:
        gcd.axhline(value, color="black", ls=":", label="always answering 1")
    return _finish(figure, ["held-out exact match"] * 2)


def across_bases(results: Results) -> Figure:
    grafts = base_24_grafts(results.scale)
    figure, panels = new_figure(len(grafts))
    for axes, (scratch, grafted) in zip(panels, grafts.items(), strict=True):
        _against_scratch(axes, results, scratch, grafted, "base 24's encoder layers, frozen")
        axes.set_title(results.labels[scratch])
    return _finish(figure, ["held-out exact match"] * len(grafts))


def _against_scratch(axes: Axes, results: Results, scratch: str, grafted: str, label: str) -> None:
    for name, text, line in (scratch, "scratch", "scratch"), (grafted, label, "encoder_transplant"):
        seed_lines(axes, results.rows("metrics", name, "held_out_accuracy"), text, _LINES[line])


def _finish(figure: Figure, labels: list[str], columns: int = 3) -> Figure:
    """Labels the first panels as accuracies over training, and adds the legend."""
    for axes, label in zip(figure.axes, labels, strict=False):
        step_axis(axes)
        share_axis(axes, label)
    legend_below(figure, columns)
    return figure
