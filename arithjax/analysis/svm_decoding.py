"""Whether the answer digit is linearly decodable before and after the MLP (addition: Table 3)."""

import functools
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import StratifiedKFold

from arithjax import Run
from arithjax.analysis.svm import fit_svm
from arithjax.errors import NotEnoughData
from arithjax.toolkit import SHARE, OfVectors, Panel, Record, choose_site, each_seed, named, records

FOLDS = 5


def svm_accuracy(vectors: NDArray, labels: ArrayLike) -> float:
    """The 5-fold accuracy of a one-vs-rest linear SVM, over the classes that fill every fold."""
    labels = np.asarray(labels)
    classes, counts = np.unique(labels, return_counts=True)
    classes = classes[counts >= FOLDS]
    if len(classes) < 2:
        raise NotEnoughData(f"The SVM needs two answer tokens with {FOLDS} or more examples each.")
    keep = np.isin(labels, classes)
    vectors, labels, scores = vectors[keep].astype(float), labels[keep], []
    for fit, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(vectors, labels):
        weights = fit_svm(vectors[fit], labels[fit])
        best = (vectors[test] @ weights[:, :-1].T + weights[:, -1]).argmax(axis=1)
        scores.append((classes[best] == labels[test]).mean())
    return float(np.mean(scores))


class SvmDecoding(OfVectors):
    """linear decoding around the MLP"""

    name = "svm_decoding"
    bounds: ClassVar = {"*": SHARE}
    figure = (Panel("5-fold accuracy", ("accuracy", "shuffled_accuracy"), "site"),)

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)

        def one_seed(
            site: str, vectors: NDArray, features: pd.DataFrame, prompt: NDArray
        ) -> list[Record]:
            # A problem's copy in another fold would be remembered, not decoded.
            first = np.sort(np.unique(prompt[: len(features)], axis=0, return_index=True)[1])
            vectors, labels = vectors[first], features[samples.target].to_numpy()[first]
            shuffled = np.random.default_rng(0).permutation(labels)
            metrics = {
                "accuracy": svm_accuracy(vectors, labels),
                "shuffled_accuracy": svm_accuracy(vectors, shuffled),
            }
            return records(metrics, {"site": site.rpartition(".")[2]})

        after_mlp = [] if self.site else named(run, "post_mlp")[-1:]
        found = []
        for site in choose_site(run, self.site), *after_mlp:
            sample = samples.training(site)
            vectors = samples.vectors(step, sample, site)
            by_seed = vectors, sample.features, sample.problems.prompt
            found += each_seed(run, step, functools.partial(one_seed, site), *by_seed)
        return found
