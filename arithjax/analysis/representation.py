"""How many dimensions the representation uses, and how it drifts (Collatz: section 5.3)."""

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis.geometry import cosine
from arithjax.analysis.subject import Row, Subject, rows
from arithjax.errors import StorageError


def participation_ratio(vectors: NDArray) -> float:
    """(sum of eigenvalues)^2 / (sum of their squares) of the covariance; 0 if nothing varies."""
    centred = vectors.astype(float) - vectors.mean(axis=0, dtype=float)
    covariance = centred.T @ centred
    return float(np.trace(covariance) ** 2 / (np.square(covariance).sum() or 1))


def checkpoint_cosine(before: NDArray, after: NDArray) -> float:
    """The mean cosine between each problem's vector at two checkpoints."""
    return float(cosine(before.astype(float), after.astype(float)).mean())


def measure(subject: Subject, step: int) -> list[Row]:
    pooled = subject.has_encoder and not subject.options.site
    site = "encoder.final" if pooled else subject.site()
    sample = subject.held_out(site)
    vectors = subject.vectors(step, sample, site)
    found = subject.each_seed(
        step, lambda x: rows({"participation_ratio": participation_ratio(x)}), vectors
    )

    # Only evenly spaced checkpoints give cosines that can be compared with one another.
    every = subject.run.config.checkpoint.every
    if not every or step % every or not step:
        return found
    try:
        earlier = subject.vectors(step - every, sample, site)
    except StorageError:
        return found

    def drift(before: NDArray, after: NDArray) -> list[Row]:
        return rows({"checkpoint_cosine": checkpoint_cosine(before, after)})

    return found + subject.each_seed(step, drift, earlier, vectors)
