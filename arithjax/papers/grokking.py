"""The grokking study."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import arithjax
from arithjax import studies
from arithjax.papers.censoring import censored
from arithjax.papers.checkpoints import keeping_what_is_read
from arithjax.studies import Claim, Condition, Results, Shown, Study
from arithjax.toolkit import new_figure, nth_line, seed_lines, step_axis

# From Nanda et al.'s logs, for modulus 113: the first step with a test loss under 0.1.
PUBLISHED_STEPS = {0.3: 7930, 0.4: 3109, 0.5: 956, 0.6: 440, 0.7: 222}
# Each runner's label and settings: the best of 15 for each, at the quick scale, on seeds 100 and
# 101. docs/results/grokking.md has the grid.
RUNNERS: dict[str, tuple[str, dict[str, Any]]] = {
    "adamw": ("Tuned AdamW", {"learning_rate": 1e-2, "weight_decay": 2}),
    "fixed_norm": ("Fixed norm", {"learning_rate": 1e-2, "weight_decay": 0, "fixed_norm": True}),
    "grokfast": ("Grokfast", {"learning_rate": 3e-3, "weight_decay": 2, "grokfast": 2}),
    "orthogonal": (
        "Orthogonal gradients",
        {"learning_rate": 1e-3, "weight_decay": 0, "orthogonal_gradient": True, "eps": 1e-25},
    ),
    "muon": ("Muon", {"learning_rate": 1e-2, "weight_decay": 1, "name": "muon"}),
}
# How many times as soon their authors saw them generalise: on other models, and for Grokfast
# against no decay at all.
PUBLISHED_SPEEDUPS = {"fixed_norm": 24, "grokfast": 44}
UNTUNED = "the methods were tuned for the quick scale as it stands, and for nothing else"
MAIN = "main"
LANDSCAPE = {"learning_coefficient": "The learning coefficient", "sharpness": "Sharpness"}

above, below = (partial(x, within=(0, np.inf)) for x in (studies.above, studies.below))


class GrokkingStudy(Study):
    """What is learned when modular addition is grokked, and what makes that happen sooner?"""

    name = "grokking"
    terms: ClassVar = {
        "Key frequencies": "those whose power stands out in the map from neurons to logits.",
        "Restricted loss": "the loss with only the key frequencies left in the logits.",
        "Excluded loss": "the training loss with the key frequencies taken out of the logits.",
        "learning coefficient": "how fast the loss rises around the weights, by sampling there.",
        "Sharpness": "the top eigenvalue of the training loss's Hessian.",
        "Fixed norm": "rescaling all weights to their initial norm after each step, with no decay.",
        "Grokfast": "adding the gradient's moving average to it.",
        "Orthogonal gradients": "removing each gradient's part along its weights, with no decay.",
    }

    def conditions(self, scale: str) -> list[Condition]:
        def condition(
            name: str, label: str, own: dict[str, Any], *parts: str, **more: Any
        ) -> Condition:
            seeds = {} if scale == "tiny" else {"seeds": (0, 1, 2, 3)}
            return Condition(name, label, f"grokking:{scale}", seeds | own, parts, more)

        usual = arithjax.preset(f"grokking:{scale}")
        fractions = [x for x in PUBLISHED_STEPS if x != usual.data.train_fraction]
        analyses: dict[str, Any] = {name: {"step": "all"} for name in ("fourier", *LANDSCAPE)}
        analyses["learning_coefficient"]["chains"] = 2
        parts = "circuit", "landscape", "fractions", "decay", "race"
        runs = [
            condition(MAIN, "AdamW, decay 1", {}, *parts, **analyses),
            *(
                condition(
                    f"fraction_{x}",
                    f"{x:.0%} of the pairs",
                    {"data.train_fraction": x},
                    "fractions",
                )
                for x in fractions
            ),
            condition("low_decay", "AdamW, decay 0.3", {"optimizer.weight_decay": 0.3}, "decay"),
            *(
                condition(name, label, {"optimizer": own, "eval.every": 10}, "race")
                for name, (label, own) in RUNNERS.items()
            ),
        ]
        return keeping_what_is_read(runs)

    def claims(self, results: Results) -> Iterator[Claim]:
        last = results.configs[MAIN].total_steps

        def final(metric: str) -> pd.Series:
            return results.by_seed("fourier", MAIN, metric)

        def slower(
            statement: str, quantity: str, slow: pd.Series, fast: pd.Series, *limits: Any
        ) -> Claim:
            claim = above(statement, quantity, slow.fillna(last) / fast.fillna(last), *limits)
            return censored(claim, slow, fast)

        fitted, late = (_steps(results, MAIN, x) for x in ("train_accuracy", "held_out_accuracy"))
        statement = "Generalising takes over five times as long as fitting"
        yield slower(statement, "ratio of steps to 99%", late, fitted, 5)
        yield below(
            "The circuit uses under ten frequencies",
            "key frequencies",
            final("key_frequencies"),
            10,
            5,
        )
        yield above(
            "The key frequencies' cosines explain over 90% of the logits",
            "share of variance",
            final("explained_variance"),
            0.9,
            0.95,
            within=(0, 1),
        )
        yield below(
            "The key frequencies alone solve the task",
            "restricted loss",
            final("restricted_loss"),
            0.01,
        )
        yield above(
            "Without the key frequencies, even the training set is lost",
            "excluded loss",
            final("excluded_loss"),
            1,
        )
        whole, circuit = (
            _steps(results, MAIN, x, "fourier") for x in ("held_out_loss", "restricted_loss")
        )
        lead = above(
            "The circuit forms before the model generalises",
            "steps by which restricted loss is under 0.1 sooner",
            whole.fillna(last) - circuit.fillna(last),
            within=(-np.inf, np.inf),
        )
        yield censored(lead, whole, circuit)
        for name, label in LANDSCAPE.items() if "landscape" in results.parts else ():
            claim = below(
                f"{label} falls between fitting and generalising",
                "its ratio, at the first checkpoints with 99% held-out and training accuracy",
                (_from(results, name, late) / _from(results, name, fitted)).dropna(),
                1,
            )
            yield claim if late.notna().any() else claim.not_tested("no seed generalised")
        if "fractions" in results.parts:
            steps = _by_fraction(results)
            published = PUBLISHED_STEPS[0.3] / PUBLISHED_STEPS[0.7]
            statement = "More data generalises sooner"
            quantity = "ratio of steps to a held-out loss of 0.1, 30% to 70%"
            yield slower(statement, quantity, steps[0.3], steps[0.7], 1, published)
        if "decay" in results.parts:
            statement = "More decay generalises sooner"
            quantity = "ratio of steps to 99% held-out accuracy, decay 0.3 to 1"
            slow = _steps(results, "low_decay", "held_out_accuracy")
            yield slower(statement, quantity, slow, late, 1)
        if "race" in results.parts:
            steps, is_fair = _race(results), _is_as_tuned(results)
            for name in steps.columns.drop("adamw"):
                claim = slower(
                    f"Tuned AdamW is beaten by {results.labels[name]}",
                    "times as soon to 99% held-out accuracy",
                    steps["adamw"],
                    steps[name],
                    1,
                    PUBLISHED_SPEEDUPS.get(name),
                )
                yield claim if is_fair else claim.not_tested(UNTUNED)

    def figures(self, results: Results) -> Iterator[Shown]:
        last, table = results.configs[MAIN].total_steps, results.tables["fourier"][MAIN]
        caption = (
            "Left: the power of each frequency in each seed. Right: restricted loss and excluded "
            "loss beside the usual ones, with a line for each seed."
        )
        yield "circuit", caption, arithjax.plot_analysis(table, "fourier")
        if "landscape" in results.parts:
            caption = "Each line is a seed. A checkpoint with no settled chain has no coefficient."
            yield "landscape", caption, _landscape(results)
        censored = " A seed that never got there stands on the dotted line, at the last step."
        if "fractions" in results.parts:
            figure = _seeds(_by_fraction(results), last, "share of pairs trained on")
            figure.axes[0].plot(
                range(len(PUBLISHED_STEPS)),
                list(PUBLISHED_STEPS.values()),
                "kD",
                label="published, modulus 113",
            )
            figure.axes[0].legend()
            yield "fractions", "Steps until the held-out loss is under 0.1." + censored, figure
        if "race" in results.parts:
            steps = _race(results).rename(
                columns=lambda name: results.labels[name].replace(" ", "\n", 1)
            )
            caption = "Steps until held-out accuracy is 99%."
            yield "race", caption + censored, _seeds(steps, last, "")


def _steps(results: Results, name: str, metric: str, analysis: str = "metrics") -> pd.Series:
    """By seed, the first step with an accuracy of 99% or a loss under 0.1; NaN if there is none."""
    rows, config = results.rows(analysis, name, metric), results.configs[name]
    there = rows["value"] < 0.1 if metric.endswith("loss") else rows["value"] >= 0.99
    return rows[there].groupby("seed")["step"].min().reindex(config.seeds)


def _from(results: Results, name: str, steps: pd.Series) -> pd.Series:
    """By seed, an analysis's first value from that step on."""
    rows = results.rows(name, MAIN, name).sort_values("step")
    return rows[rows["step"] >= rows["seed"].map(steps)].groupby("seed")["value"].first()


def _landscape(results: Results) -> Figure:
    figure, panels = new_figure(3, height=3.4)
    shown = [("metrics", "held_out_accuracy"), *((name, name) for name in LANDSCAPE)]
    for axes, (analysis, metric) in zip(panels, shown, strict=True):
        for index, seed in enumerate(results.configs[MAIN].seeds):
            if len(rows := results.rows(analysis, MAIN, metric, seed=seed)):
                seed_lines(axes, rows, None, nth_line(index))
        is_positive = analysis != "metrics" and bool(axes.lines)
        axes.set(ylabel=metric.replace("_", " "), yscale="log" if is_positive else "linear")
        step_axis(axes)
    return figure


def _by_fraction(results: Results) -> pd.DataFrame:
    names = {x: f"fraction_{x}" for x in PUBLISHED_STEPS}
    return pd.DataFrame(
        {
            x: _steps(results, name if name in results.configs else MAIN, "held_out_loss")
            for x, name in names.items()
        }
    )


def _race(results: Results) -> pd.DataFrame:
    return pd.DataFrame({name: _steps(results, name, "held_out_accuracy") for name in RUNNERS})


def _is_as_tuned(results: Results) -> bool:
    ours, tuned = results.configs[MAIN].to_dict(), arithjax.preset("grokking:quick").to_dict()
    return all(tuned[x].items() <= ours[x].items() for x in ("task", "data", "model"))


def _seeds(steps: pd.DataFrame, last: int, label: str) -> Figure:
    figure = Figure((7.5, 3.8), layout="constrained")
    axes, (seeds, count) = figure.subplots(), steps.shape
    across = np.arange(count) + np.linspace(-0.12, 0.12, seeds)[:, None]
    axes.plot(
        across.ravel(), steps.fillna(last).to_numpy(float).ravel(), "o", alpha=0.7, label="a seed"
    )
    axes.axhline(last, color="grey", ls=":", label="not by the last step")
    axes.set(xlabel=label, ylabel="steps to generalise", yscale="log")
    axes.set_xticks(range(count), steps.columns)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.legend()
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    return figure
