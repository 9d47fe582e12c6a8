"""Whether the answer digit is linearly decodable before and after the MLP (addition: Table 3)."""

import functools

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import StratifiedKFold

from arithjax.analysis.subject import Row, Subject, rows
from arithjax.analysis.svm import fit_svm
from arithjax.errors import NotEnoughData

FOLDS = 5


def svm_accuracy(vectors: NDArray, labels: ArrayLike) -> float:
    """The 5-fold accuracy of a one-vs-rest linear SVM, over the classes that fill every fold."""
    labels = np.asarray(labels)
    classes, counts = np.unique(labels, return_counts=True)
    classes = classes[counts >= FOLDS]
    if len(classes) < 2:
        raise NotEnoughData(f"The SVM needs two answer digits with {FOLDS} or more examples each.")
    keep = np.isin(labels, classes)
    vectors, labels, scores = vectors[keep].astype(float), labels[keep], []
    for fit, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(vectors, labels):
        weights = fit_svm(vectors[fit], labels[fit])
        best = (vectors[test] @ weights[:, :-1].T + weights[:, -1]).argmax(axis=1)
        scores.append((classes[best] == labels[test]).mean())
    return float(np.mean(scores))


def measure(subject: Subject, step: int) -> list[Row]:
    def one_seed(site: str, vectors: NDArray, features: pd.DataFrame) -> list[Row]:
        labels = features.answer_digit.to_numpy()
        shuffled = np.random.default_rng(0).permutation(labels)
        metrics = {
            "accuracy": svm_accuracy(vectors, labels),
            "shuffled_accuracy": svm_accuracy(vectors, shuffled),
        }
        return rows(metrics, site=site.rpartition(".")[2])

    after_mlp = [] if subject.options.site else [subject.last_layer("post_mlp")]
    found = []
    for site in subject.site(), *after_mlp:
        sample = subject.training(site)
        vectors = subject.vectors(step, sample, site)
        found += subject.each_seed(
            step, functools.partial(one_seed, site), vectors, sample.features
        )
    return found
