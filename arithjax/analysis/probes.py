"""Logistic probes by layer and step (Collatz: Figures 1, 4 and 10)."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from arithjax.analysis.subject import Row, Subject, rows
from arithjax.errors import NotEnoughData

_FIT_SHARE = 0.8
_FEWEST_ROWS = 10


class Probe(NamedTuple):
    """`weights`, (class, width), act on the vectors as given, not on their standardised form."""

    accuracy: float
    weights: NDArray[np.float64]


def fit_probe(vectors: NDArray, labels: ArrayLike) -> Probe:
    """An L2-regularised logistic regression, standardised and fitted on 80% of the rows and
    scored on the rest."""
    labels = np.asarray(labels)
    order = np.random.default_rng(0).permutation(len(labels))
    fit, test = np.split(order, [int(_FIT_SHARE * len(order))])
    if len(labels) < _FEWEST_ROWS or len(np.unique(labels[fit])) < 2:
        raise NotEnoughData(
            f"A probe needs {_FEWEST_ROWS} or more problems, of two or more classes."
        )
    scaler = StandardScaler().fit(vectors[fit].astype(float))
    standard = scaler.transform(vectors.astype(float))
    model = LogisticRegression(max_iter=2000, tol=1e-3).fit(standard[fit], labels[fit])
    return Probe(float(model.score(standard[test], labels[test])), model.coef_ / scaler.scale_)


def measure(subject: Subject, step: int) -> list[Row]:
    found = []
    for site in _sites(subject):
        sample = subject.held_out(site)
        vectors = subject.vectors(step, sample, site)
        probe = functools.partial(_probe_rows, subject, site, ("accuracy", "shuffled_accuracy"))
        found += subject.each_seed(step, probe, vectors, sample.features)
    healthy = [subject.run.seeds[index] for index in subject.healthy(step)]
    return found + [row for row in _untrained(subject) if row["seed"] in healthy]


def _sites(subject: Subject) -> list[str]:
    """The input and each layer's output: the encoder's if there is one, with its final norm."""
    if subject.options.site:
        return [subject.site()]
    names = [name for name in subject.run.activation_names if not name.startswith("decoder.")]
    sites = [name for name in names if name.endswith(("embedding", "post_mlp"))]
    return [*sites[:-1], "encoder.final"] if subject.has_encoder else sites


def _probe_rows(
    subject: Subject, site: str, metrics: tuple[str, ...], vectors: NDArray, features: pd.DataFrame
) -> Iterator[Row]:
    targets = subject.features(subject.task.probed, features, most=2) or subject.features(
        (), features
    )
    for target in targets:
        labels = features[target].to_numpy()
        shuffled = np.random.default_rng(1).permutation(labels)
        for metric in metrics:
            probe = fit_probe(vectors, shuffled if metric == "shuffled_accuracy" else labels)
            yield from rows({metric: probe.accuracy}, site=site, target=target)


@functools.lru_cache(maxsize=1)
def _untrained(subject: Subject) -> list[Row]:
    """The same probes on each seed's random initial weights, before any graft."""
    first, untrained, found = subject.run.steps[0], subject.run.untrained(), []
    for site in _sites(subject):
        sample = subject.held_out(site)
        vectors = subject.vectors(first, sample, site, untrained)
        probe = functools.partial(_probe_rows, subject, site, ("untrained_accuracy",))
        found += subject.each_seed(first, probe, vectors, sample.features)
    return found
