"""How many dimensions the representation uses, and how it drifts (Collatz: section 5.3)."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from arithjax import Run
from arithjax.analysis.geometry import cosine
from arithjax.errors import StorageError
from arithjax.toolkit import (
    SIGNED_SHARE,
    OfVectors,
    Panel,
    Record,
    WithSize,
    choose_site,
    each_seed,
    records,
)


def participation_ratio(vectors: NDArray) -> float:
    """(sum of eigenvalues)^2 / (sum of their squares) of the covariance; 0 if nothing varies."""
    centred = vectors.astype(float) - vectors.mean(axis=0, dtype=float)
    covariance = centred.T @ centred
    return float(np.trace(covariance) ** 2 / (np.square(covariance).sum() or 1))


def checkpoint_cosine(before: NDArray, after: NDArray) -> float:
    """The mean cosine between each problem's vector at two checkpoints."""
    return float(cosine(before.astype(float), after.astype(float)).mean())


class Representation(OfVectors, WithSize):
    """participation ratio and drift"""

    name = "representation"
    bounds: ClassVar = {"participation_ratio": (1, np.inf), "checkpoint_cosine": SIGNED_SHARE}
    figure = (
        Panel("participation ratio", ("participation_ratio",)),
        Panel("cosine with the previous checkpoint", ("checkpoint_cosine",)),
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)
        site = choose_site(run, self.site, whole_problem=True)
        sample = samples.held_out(site)
        vectors = samples.vectors(step, sample, site)

        def spread(own: NDArray) -> list[Record]:
            return records({"participation_ratio": participation_ratio(own)})

        found = each_seed(run, step, spread, vectors)

        # Only evenly spaced checkpoints give cosines that can be compared with one another.
        every = run.config.checkpoint.every
        if not every or step % every or step - every not in run.steps:
            return found
        try:
            earlier = samples.vectors(step - every, sample, site)
        except StorageError:
            return found

        def drift(before: NDArray, after: NDArray) -> list[Record]:
            return records({"checkpoint_cosine": checkpoint_cosine(before, after)})

        return found + each_seed(run, step, drift, earlier, vectors)
