"""Exact match by decoder and feature (addition: Figures 2 and 3; Collatz: Table 1)."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.features import choose_features
from arithjax.analysis.registry import ADDED_COLUMNS, COLUMNS
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.statistics import clopper_pearson
from arithjax.tasks.base import FEATURE_PREFIX

# A metric's suffix, the problems that it covers, and the grouping that names them.
Split = tuple[str, NDArray[np.bool_], dict[str, Any]]


def exact_match(predicted: NDArray, target: NDArray) -> NDArray[np.bool_]:
    """Which rows of tokens are right in every position."""
    return (predicted == target).all(axis=-1)


def digit_accuracy(predicted: NDArray, target: NDArray, is_digit: NDArray[np.bool_]) -> float:
    """The share of the targets' digits that were decoded in their own position."""
    return float((predicted == target)[is_digit].mean())


def column_of(feature: str) -> str:
    """A feature's column. The prefix keeps it apart from ours and other features'."""
    taken = feature in (*COLUMNS, *ADDED_COLUMNS, "decoder") or feature.startswith(FEATURE_PREFIX)
    return FEATURE_PREFIX * taken + feature


def splits(features: pd.DataFrame) -> Iterator[Split]:
    """The first feature splits the plain metric; each other one has a metric of its own."""
    everything = np.ones(len(features), bool)
    if not len(features.columns):
        yield "", everything, {}
    elif pd.api.types.is_numeric_dtype(first := features.iloc[:, 0]) or (first == "all").any():
        yield "_overall", everything, {}
    else:
        yield "", everything, {column_of(features.columns[0]): "all"}
    for index, name in enumerate(features):
        for value in sorted(features[name].dropna().unique()):
            chosen = (features[name] == value).to_numpy()
            yield f"_by_{name}" if index else "", chosen, {column_of(name): value}


def measure(options: shipped.Accuracy, samples: Samples, step: int) -> list[Record]:
    run, task, problems = samples.run, samples.task, samples.test_problems
    features = samples.test_features
    names = choose_features(options.features or task.accuracy_by, features, gaps=True)
    parts, decoders = (
        list(splits(features[list(dict.fromkeys(names))])),
        tuple(dict.fromkeys(options.decoders)) or run.decoders,
    )

    trained_on, baselines = _trained_on(samples), _baselines(samples)
    # A user who gives problems asks for the score on all of them.
    scored = np.ones_like(trained_on) if run._given else ~trained_on

    def held_out_records(
        decoder: str, predicted: NDArray, seen: NDArray, counts: NDArray
    ) -> Iterator[Record]:
        right, where = exact_match(predicted, problems.answer), {"decoder": decoder}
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
        if counts.any():
            is_digit = task.format.is_digit(problems.answer) & counts[:, None]
            share = digit_accuracy(predicted, problems.answer, is_digit)
            yield from records({"digit_accuracy": share}, where)

    def training_records(predicted: NDArray, target: NDArray) -> list[Record]:
        return records(
            {"train_exact_match": exact_match(predicted, target).mean()}, {"decoder": decoders[0]}
        )

    def other_records(seen: NDArray, counts: NDArray) -> Iterator[Record]:
        for name, right in baselines.items():
            for suffix, chosen, group in _among(parts, counts):
                yield from records({f"{name}_baseline{suffix}": right[chosen].mean()}, group)
        if run.lineage.knows_training:
            yield from records({"trained_on": seen.sum()})

    found = []
    for decoder in decoders:
        predicted = run.decode(problems, step=step, decoder=decoder).answer
        of_decoder = functools.partial(held_out_records, decoder)
        found += each_seed(run, step, of_decoder, predicted, trained_on, scored)
    if run.config.data.resample == "never" and run.lineage.knows_training:
        trained = run.training_set
        predicted = run.decode(trained, step=step, decoder=decoders[0]).answer
        found += each_seed(run, step, training_records, predicted, trained.answer)
    return found + each_seed(run, step, other_records, trained_on, scored)


def _among(parts: list[Split], counts: NDArray[np.bool_]) -> list[Split]:
    return [(x, chosen & counts, group) for x, chosen, group in parts if (chosen & counts).any()]


@functools.lru_cache(maxsize=1)
def _trained_on(samples: Samples) -> NDArray[np.bool_]:
    return samples.run.lineage.trained_on(samples.test_problems)


@functools.lru_cache(maxsize=1)
def _baselines(samples: Samples) -> pd.DataFrame:
    task = samples.task
    return pd.DataFrame(
        {name: guess == task.answer(*operands) for name, guess in task.baselines(*operands).items()}
        for operands in task.decode(samples.test_problems)
    )
