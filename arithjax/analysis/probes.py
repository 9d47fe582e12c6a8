"""Logistic probes by layer and step (Collatz: Figures 1, 4 and 10)."""

import functools
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from arithjax import Run
from arithjax.errors import NotEnoughData
from arithjax.toolkit import (
    SHARE,
    MakePanels,
    OfVectors,
    Panel,
    Record,
    Samples,
    WithFeatures,
    WithSize,
    choose_features,
    choose_site,
    draw_panel,
    each_seed,
    has_encoder,
    last_layer,
    records,
)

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


class Probes(OfVectors, WithFeatures, WithSize):
    """logistic probes by layer"""

    name = "probes"
    bounds: ClassVar = {"*": SHARE}
    chance: ClassVar = {"accuracy": "untrained_accuracy"}

    def measure(self, run: Run, step: int) -> list[Record]:
        samples, asked = self.samples(run), (self.site, self.features)
        found = _probe(samples, *asked, run, step, ("accuracy", "shuffled_accuracy"))
        return found + samples.once(_untrained, *asked)

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        (axes,), site = panels(), table["site"].dropna().iloc[-1]
        metrics = "accuracy", "untrained_accuracy", "shuffled_accuracy"
        draw_panel(axes, table[table["site"] == site], Panel("probe accuracy", metrics, "target"))
        axes.set_title(f"at {site}")


def _untrained(samples: Samples, site: str | None, features: tuple[str, ...]) -> list[Record]:
    """The same probes on each seed's random initial weights, before any graft."""
    run = samples.run
    return _probe(samples, site, features, run.untrained(), run.steps[0], ("untrained_accuracy",))


def _probe(
    samples: Samples,
    asked: str | None,
    features_asked: tuple[str, ...],
    run: Run,
    step: int,
    metrics: tuple[str, ...],
) -> list[Record]:
    def one_seed(site: str, vectors: NDArray, features: pd.DataFrame) -> Iterator[Record]:
        targets = choose_features(features_asked or samples.subject.probed, features, most=2)
        for target in dict.fromkeys(targets or choose_features((), features)):
            labels = features[target].to_numpy()
            shuffled = np.random.default_rng(1).permutation(labels)
            for metric in metrics:
                probe = fit_probe(vectors, shuffled if metric == "shuffled_accuracy" else labels)
                yield from records({metric: probe.accuracy}, {"site": site, "target": target})

    found = []
    for site in [choose_site(run, asked)] if asked else _sites(run):
        sample = samples.held_out(site)
        vectors = samples.vectors(step, sample, site, run)
        found += each_seed(run, step, functools.partial(one_seed, site), vectors, sample.features)
    return found


def _sites(run: Run) -> list[str]:
    """The input and each layer's output: the encoder's if there is one, with its final norm."""
    names = [name for name in run.activation_names if not name.startswith("decoder.")]
    output = "post_mlp" if any(name.endswith("post_mlp") for name in names) else "post_attention"
    sites = [name for name in names if name.endswith(("embedding", output))] or [
        last_layer(run, "post_mlp")
    ]
    return [*sites[:-1], "encoder.final"] if has_encoder(run) else sites
