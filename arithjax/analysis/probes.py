"""Logistic probes by layer and step (Collatz: Figures 1, 4 and 10)."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from arithjax.analysis import shipped
from arithjax.analysis.features import choose_features
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, healthy, records
from arithjax.analysis.sites import choose_site, has_encoder, last_layer
from arithjax.errors import NotEnoughData
from arithjax.run import Run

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


def measure(options: shipped.Probes, samples: Samples, step: int) -> list[Record]:
    kept = {samples.run.seeds[index] for index in healthy(samples.run, step)}
    found = _probe(options, samples, samples.run, step, ("accuracy", "shuffled_accuracy"))
    return found + [record for record in _untrained(options, samples) if record["seed"] in kept]


@functools.lru_cache(maxsize=1)
def _untrained(options: shipped.Probes, samples: Samples) -> list[Record]:
    """The same probes on each seed's random initial weights, before any graft."""
    run = samples.run
    return _probe(options, samples, run.untrained(), run.steps[0], ("untrained_accuracy",))


def _probe(
    options: shipped.Probes, samples: Samples, run: Run, step: int, metrics: tuple[str, ...]
) -> list[Record]:
    def one_seed(site: str, vectors: NDArray, features: pd.DataFrame) -> Iterator[Record]:
        targets = choose_features(options.features or run.task.probed, features, most=2)
        for target in dict.fromkeys(targets or choose_features((), features)):
            labels = features[target].to_numpy()
            shuffled = np.random.default_rng(1).permutation(labels)
            for metric in metrics:
                probe = fit_probe(vectors, shuffled if metric == "shuffled_accuracy" else labels)
                yield from records({metric: probe.accuracy}, {"site": site, "target": target})

    found = []
    for site in [choose_site(run, options.site)] if options.site else _sites(run):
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
