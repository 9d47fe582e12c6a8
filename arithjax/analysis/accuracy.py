"""Exact match by decoder and feature (addition: Figures 2 and 3; Collatz: Table 1)."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import Mixture, Run
from arithjax.decoders import ORDERS, label, listed
from arithjax.tasks import Problems
from arithjax.toolkit import (
    GREY,
    POSITIVE,
    SHARE,
    LineStyle,
    MakePanels,
    Panel,
    Record,
    Samples,
    Unchecked,
    WithFeatures,
    WithSize,
    against,
    choose_features,
    clopper_pearson,
    draw_panel,
    each_seed,
    grouping_for,
    last_step,
    nth_line,
    option,
    records,
    select,
    share_axis,
)

# A metric's suffix, the problems that it covers, and the grouping that names them.
Split = tuple[str, NDArray[np.bool_], dict[str, Any]]


def scratchpad_records(
    predicted: NDArray, target: NDArray, lengths: NDArray, where: dict[str, Any]
) -> Iterator[Record]:
    """`lengths` are those of the true scratchpads, with any mark that ends them."""
    own = np.arange(target.shape[1]) < lengths[:, None]
    wrong = (predicted != target) & own
    failed = wrong.any(axis=1)
    scores = {"exact_match": 1 - failed.mean(), "token_accuracy": 1 - wrong[own].mean()}
    yield from records({f"scratchpad_{name}": x for name, x in scores.items()}, where)
    first = np.bincount(wrong.argmax(axis=1)[failed], minlength=lengths.max()) / len(target)
    for slot, share in enumerate(first):
        yield from records({"scratchpad_first_error": share}, where | {"scratchpad_slot": slot})


def splits(features: pd.DataFrame) -> Iterator[Split]:
    """The first feature splits the plain metric; each other one has a metric of its own."""
    everything = np.ones(len(features), bool)
    if not len(features.columns):
        yield "", everything, {}
    elif pd.api.types.is_numeric_dtype(first := features.iloc[:, 0]) or (first == "all").any():
        yield "_overall", everything, {}
    else:
        yield "", everything, {grouping_for(features.columns[0]): "all"}
    for index, name in enumerate(features):
        for value in sorted(features[name].dropna().unique()):
            chosen = (features[name] == value).to_numpy()
            yield f"_by_{name}" if index else "", chosen, {grouping_for(name): value}


class Accuracy(WithSize, WithFeatures):
    """exact match by decoder and feature"""

    name = "accuracy"
    bounds: ClassVar = {"trained_on": POSITIVE, "*": SHARE}
    held_out = (
        "exact_match",
        "exact_match_by_*",
        "*_overall",
        "*_accuracy",
        "*_baseline*",
        "scratchpad_*",
    )
    chance: ClassVar = {"exact_match": 0}

    decoders: Unchecked = option(Unchecked(()), "such as random,threshold:level=0.8")

    def measure(self, run: Run, step: int) -> list[Record]:
        samples, task, spec = self.samples(run), run.task, run.task.token_spec
        problems, features = samples.test_problems, samples.test_features
        names = choose_features(self.features or samples.subject.accuracy_by, features, gaps=True)
        parts = list(splits(features[list(dict.fromkeys(names))]))
        usual = ORDERS if ORDERS[0] in run.decoders else run.decoders
        given = {label(x, run.decoder(x)): x for x in listed(self.decoders) or usual}
        decoders = list(given)
        trained_on, baselines = samples.once(_trained_on), samples.once(_baselines)
        # A user who gives problems asks for the score on all of them.
        scored = np.ones_like(trained_on) if samples.given else ~trained_on
        graded, lengths = spec.graded(problems.answer), spec.graded_start(problems.answer)
        has_scratchpad = samples.once(_has_scratchpad)

        def held_out_records(
            decoder: str, predicted: NDArray, seen: NDArray, counts: NDArray
        ) -> Iterator[Record]:
            right, where = spec.is_right(predicted, problems.answer), {"decoder": decoder}
            if seen.any() and not seen.all():
                yield from records({"exact_match_unseen": right[~seen].mean()}, where)
            if not counts.all():
                yield from records({"exact_match_with_trained_on": right.mean()}, where)
            for suffix, chosen, group in _among(parts, counts):
                metrics = {f"exact_match{suffix}": right[chosen].mean()}
                if decoder == decoders[0] and not suffix.startswith("_by_"):
                    low, high = clopper_pearson(right[chosen].sum(), int(chosen.sum()))
                    metrics |= {f"interval_low{suffix}": low, f"interval_high{suffix}": high}
                yield from records(metrics, where | group)
            if (own := task.is_unit(graded) & counts[:, None]).any():
                share = (spec.graded(predicted) == graded)[own].mean()
                yield from records({f"{task.unit}_accuracy": share}, where)
            if (own := counts & has_scratchpad).any():
                yield from scratchpad_records(
                    predicted[own], problems.answer[own], lengths[own], where
                )

        def training_records(predicted: NDArray, prompt: NDArray, target: NDArray) -> list[Record]:
            right = spec.is_right(predicted, target)[
                _begun(samples, Problems(prompt, target), step)
            ]
            scores = {"train_exact_match": right.mean()} if right.size else {}
            return records(scores, {"decoder": decoders[0]})

        def other_records(seen: NDArray, counts: NDArray) -> Iterator[Record]:
            for name, right in baselines.items():
                for suffix, chosen, group in _among(parts, counts):
                    # A mixture's other parts may have no such baseline.
                    if right[chosen].notna().all():
                        share = right[chosen].mean()
                        yield from records({f"{name}_baseline{suffix}": share}, group)
            if run.lineage.knows_training:
                yield from records({"trained_on": seen.sum()})

        found = []
        for decoder in decoders:
            predicted = run.decode(problems, step=step, decoder=given[decoder]).answer
            of_decoder = functools.partial(held_out_records, decoder)
            found += each_seed(run, step, of_decoder, predicted, trained_on, scored)
        if run.config.data.resample == "never" and run.lineage.knows_training:
            trained = run.training_set
            predicted = run.decode(trained, step=step, decoder=given[decoders[0]]).answer
            found += each_seed(run, step, training_records, predicted, *trained)
        return found + each_seed(run, step, other_records, trained_on, scored)

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        metrics = set(table["metric"])
        axes, *others = panels(1 + ("scratchpad_first_error" in metrics))
        for second in others:
            errors = select(last_step(table), "scratchpad_first_error").groupby(
                "decoder", sort=False
            )
            series = {str(name): (rows, nth_line(i)) for i, (name, rows) in enumerate(errors)}
            against(second, series, "scratchpad_slot")
            second.set(ylabel="share of problems that first go wrong there", ylim=(0, None))
        trained_on = select(table, "trained_on")["value"]
        left_out = {"exact_match_with_trained_on", "exact_match"} <= metrics
        held_out = len(trained_on) and (left_out or not trained_on.any())
        if "exact_match" not in metrics:
            table = table.replace({"metric": {"exact_match_with_trained_on": "exact_match"}})
        matches = select(table, "exact_match").dropna(axis="columns", how="all")
        feature = next(iter(matches.columns[4:].drop("decoder")), None)
        if table["step"].nunique() > 1:
            first = select(table, "exact_match", decoder=matches["decoder"].iloc[0])
            draw_panel(axes, first, Panel("", ("exact_match",), feature))
        elif feature is None:
            draw_panel(axes, matches, Panel("", ("exact_match",), "decoder"))
        else:
            by_decoder = enumerate(matches.groupby("decoder", sort=False))
            series = {str(name): (rows, nth_line(i)) for i, (name, rows) in by_decoder}
            for metric in sorted(x for x in metrics if x.endswith("_baseline")):
                series[metric.replace("_", " ")] = select(table, metric), LineStyle(GREY, ":")
            against(axes, series, feature)
        share_axis(axes, "held-out exact match" if held_out else "exact match")


def _among(parts: list[Split], counts: NDArray[np.bool_]) -> list[Split]:
    return [(x, chosen & counts, group) for x, chosen, group in parts if (chosen & counts).any()]


def _begun(samples: Samples, training: Problems, step: int) -> NDArray[np.bool_]:
    """A mixture's training set also has the parts that come after `step`."""
    if not isinstance(task := samples.task, Mixture):
        return np.ones(training.size, bool)
    first_steps = task.curriculum.first_steps.items()
    begun = [name for name, first in first_steps if first < max(step, 1)]
    parts = [problem.part for problem in task.decode(training)]
    return np.isin(parts, [name for name in begun if samples.part in (None, name)])


def _has_scratchpad(samples: Samples) -> NDArray[np.bool_]:
    """An empty one counts. A mixture's part that takes none does not."""
    task, problems = samples.run.task, samples.test_problems
    if not task.token_spec.scratchpad_length:
        return np.zeros(problems.size, bool)
    return np.array([task.in_own_terms(x)[0].use_scratchpad for x in task.decode(problems)])


def _trained_on(samples: Samples) -> NDArray[np.bool_]:
    return samples.run.lineage.trained_on(samples.test_problems)


def _baselines(samples: Samples) -> pd.DataFrame:
    task = samples.task
    return pd.DataFrame(map(task.baseline_scores, task.decode(samples.test_problems)))
