"""Exact match by decoder and feature (addition: Figures 2 and 3; Collatz: Table 1)."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.analysis.statistics import clopper_pearson
from arithjax.analysis.subject import Row, Subject, rows

# A metric's suffix, the problems that it covers, and the grouping that names them.
Split = tuple[str, NDArray[np.bool_], dict[str, Any]]


def exact_match(predicted: NDArray, target: NDArray) -> NDArray[np.bool_]:
    """Which rows of tokens are right in every position."""
    return (predicted == target).all(axis=-1)


def digit_accuracy(predicted: NDArray, target: NDArray, base: int) -> float:
    """The share of the targets' digits that were decoded in their own position."""
    return float((predicted == target)[target < base].mean())


def splits(features: pd.DataFrame) -> Iterator[Split]:
    """The first feature splits the plain metric; each other one has a metric of its own."""
    everything = np.ones(len(features), bool)
    if not len(features.columns):
        yield "", everything, {}
    elif pd.api.types.is_numeric_dtype(features.iloc[:, 0]):
        yield "_overall", everything, {}
    else:
        yield "", everything, {features.columns[0]: "all"}
    for index, name in enumerate(features):
        for value in sorted(features[name].dropna().unique()):
            yield (
                f"_by_{name}" if index else "",
                (features[name] == value).to_numpy(),
                {name: value},
            )


def measure(subject: Subject, step: int) -> list[Row]:
    run, task, problems = subject.run, subject.task, subject.test_problems
    features = subject.test_features
    parts = list(splits(features[subject.features(task.accuracy_by, features)]))
    decoders = subject.options.decoders or run.decoders

    def held_out_rows(decoder: str, predicted: NDArray) -> Iterator[Row]:
        right = exact_match(predicted, problems.answer)
        for suffix, chosen, group in parts:
            metrics = {f"exact_match{suffix}": right[chosen].mean()}
            if decoder == decoders[0] and not suffix.startswith("_by_"):
                low, high = clopper_pearson(right[chosen].sum(), int(chosen.sum()))
                metrics |= {f"interval_low{suffix}": low, f"interval_high{suffix}": high}
            yield from rows(metrics, decoder=decoder, **group)
        share = digit_accuracy(predicted, problems.answer, task.base)
        yield from rows({"digit_accuracy": share}, decoder=decoder)

    def training_rows(predicted: NDArray, target: NDArray) -> list[Row]:
        return rows(
            {"train_exact_match": exact_match(predicted, target).mean()}, decoder=decoders[0]
        )

    found = []
    for decoder in decoders:
        predicted = run.decode(problems, step=step, decoder=decoder).answer
        found += subject.each_seed(step, functools.partial(held_out_rows, decoder), predicted)
    if run.config.data.resample == "never":
        predicted = run.decode(run.training_set, step=step, decoder=decoders[0]).answer
        found += subject.each_seed(step, training_rows, predicted, run.training_set.answer)
    baselines = [
        row
        for name, right in _baselines(subject).items()
        for suffix, chosen, group in parts
        for row in rows({f"{name}_baseline{suffix}": right[chosen].mean()}, **group)
    ]
    return found + subject.each_seed(step, lambda: baselines)


@functools.lru_cache(maxsize=1)
def _baselines(subject: Subject) -> pd.DataFrame:
    task = subject.task
    return pd.DataFrame(
        {name: guess == task.answer(*operands) for name, guess in task.baselines(*operands).items()}
        for operands in task.decode(subject.test_problems)
    )
