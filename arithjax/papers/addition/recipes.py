"""The addition paper names no optimizer. This study asks whether its answer depends on ours."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from arithjax.papers.addition import claims
from arithjax.papers.addition.conditions import MAIN
from arithjax.papers.addition.figures import line_of
from arithjax.papers.addition.study import TERMS
from arithjax.papers.published import ADDITION
from arithjax.studies import Claim, Condition, Results, Shown, Study
from arithjax.toolkit import legend_below, new_figure, points, share_axis


class Recipe(NamedTuple):
    """`longer` multiplies the epochs."""

    label: str
    overrides: dict[str, Any]
    longer: int = 1


RECIPES = {
    "ours": Recipe("our recipe", {}),
    "pytorch": Recipe(
        "PyTorch's defaults",
        {"optimizer": {"learning_rate": 1e-3, "weight_decay": 0.01, "beta2": 0.999}},
    ),
    "no_decay": Recipe("no decay", {"optimizer.weight_decay": 0.0}),
    "full_batch": Recipe(
        "a full batch",
        {"optimizer": {"learning_rate": 1e-3, "weight_decay": 1.0}, "train.batch_size": "full"},
        longer=5,
    ),
}
_OBJECTIVES = {"ar_c2": "ar", "mdm_c2": "mdm"}
_SEEDS_AND_EPOCHS = {"quick": (8, 1000), "tiny": (2, 2)}
_TABLE_1 = {name: ADDITION["failures"][name]["failures"] for name in _OBJECTIVES}
_TABLE_5 = {name: ADDITION["linear_alignment"][name][0] for name in _OBJECTIVES}


class RecipesStudy(Study):
    """Does masked diffusion's lead on addition depend on the optimizer that we assumed?"""

    name = "recipes"
    scales = tuple(_SEEDS_AND_EPOCHS)
    terms: ClassVar = TERMS

    def conditions(self, scale: str) -> list[Condition]:
        seeds, epochs = _SEEDS_AND_EPOCHS[scale]
        shared = {"seeds": tuple(range(seeds)), "eval.every": 1000, "checkpoint.per_decade": 0}
        return [
            Condition(
                f"{name}_{key}",
                f"{objective.upper()} with {recipe.label}",
                f"c2:{objective},{scale}",
                shared | recipe.overrides | {"train.epochs": recipe.longer * epochs},
                (key,),
                {
                    "accuracy": {"decoders": claims.main_decoder(name)},
                    "failures": {},
                    "alignment": {},
                },
            )
            for key, recipe in RECIPES.items()
            for name, objective in _OBJECTIVES.items()
        ]

    def claims(self, results: Results) -> Iterator[Claim]:
        for key, label in _finished(results).items():
            ar, mdm = (claims.accuracy(results, f"{name}_{key}") for name in _OBJECTIVES)
            statement, quantity = f"MDM beats AR with {label}", "accuracy at 6 carries"
            yield claims.above(
                statement, f"{quantity}, MDM minus AR", mdm - ar, 0, ADDITION["mdm_lead"]
            )
        for key, label in _finished(results).items():
            ar, mdm = (claims.alignment(results, f"{name}_{key}") for name in _OBJECTIVES)
            yield claims.above(
                f"MDM aligns the carry better with {label}",
                "alignment, MDM minus AR",
                mdm - ar,
                0,
                _TABLE_5["mdm_c2"] - _TABLE_5["ar_c2"],
            )
            ar, mdm = (
                results.by_seed("failures", f"{name}_{key}", "failure_rate") for name in _OBJECTIVES
            )
            yield claims.above(
                f"MDM fails less often with {label}", "failure rate at c_2, AR minus MDM", ar - mdm
            )

    def figures(self, results: Results) -> Iterator[Shown]:
        figure, (accuracy, failures, alignment) = new_figure(3, height=4.6)
        six = _rows(results, "accuracy", "exact_match", n_carry=claims.MOST_CARRIES)
        _draw(accuracy, six, {})
        share_axis(accuracy, "exact match at six carries")
        failed = _rows(results, "failures", "failures")
        _draw(failures, failed, _TABLE_1)
        failures.set(ylabel="failures at c_2", ylim=(0, None))
        aligned = _rows(results, "alignment", "linear_alignment")
        _draw(alignment, aligned, _TABLE_5)
        share_axis(alignment, "linear alignment")
        legend_below(figure, columns=4)
        caption = (
            "Small dots are seeds, large dots their means, and lines 95% intervals. Dotted lines "
            "are the paper's Tables 1 and 5, from a wider model. By the mean distance of AR and "
            f"MDM from those, the nearest in failures is {_nearest(failed, _TABLE_1)}, and in "
            f"alignment {_nearest(aligned, _TABLE_5)}."
        )
        yield "recipes", caption, figure


def _finished(results: Results) -> dict[str, str]:
    return {key: recipe.label for key, recipe in RECIPES.items() if key in results.parts}


def _rows(results: Results, analysis: str, metric: str, **groups: Any) -> pd.DataFrame:
    return pd.concat(
        results.final(analysis, f"{name}_{key}", metric, **groups).assign(model=name, recipe=label)
        for key, label in _finished(results).items()
        for name in _OBJECTIVES
    )


def _draw(axes: Axes, rows: pd.DataFrame, published: dict[str, float]) -> None:
    series = {MAIN[name]: (rows[rows["model"] == name], line_of(name)) for name in _OBJECTIVES}
    points(axes, series, "recipe")
    for name, value in published.items():
        axes.axhline(value, color=line_of(name).color, ls=":", label=f"{MAIN[name]}, published")


def _nearest(rows: pd.DataFrame, published: dict[str, float]) -> str:
    means = rows.pivot_table("value", "recipe", "model")
    distance = (means - pd.Series(published)).abs().mean(axis="columns", skipna=False).dropna()
    return str(distance.idxmin()) if len(distance) else "unknown"
