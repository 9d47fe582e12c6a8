"""How many dimensions the representation uses, and how it drifts (Collatz: section 5.3)."""

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.geometry import cosine
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.sites import choose_site
from arithjax.errors import StorageError


def participation_ratio(vectors: NDArray) -> float:
    """(sum of eigenvalues)^2 / (sum of their squares) of the covariance; 0 if nothing varies."""
    centred = vectors.astype(float) - vectors.mean(axis=0, dtype=float)
    covariance = centred.T @ centred
    return float(np.trace(covariance) ** 2 / (np.square(covariance).sum() or 1))


def checkpoint_cosine(before: NDArray, after: NDArray) -> float:
    """The mean cosine between each problem's vector at two checkpoints."""
    return float(cosine(before.astype(float), after.astype(float)).mean())


def measure(options: shipped.Representation, samples: Samples, step: int) -> list[Record]:
    site = choose_site(samples.run, options.site, whole_problem=True)
    sample = samples.held_out(site)
    vectors = samples.vectors(step, sample, site)
    found = each_seed(
        samples.run,
        step,
        lambda x: records({"participation_ratio": participation_ratio(x)}),
        vectors,
    )

    # Only evenly spaced checkpoints give cosines that can be compared with one another.
    every = samples.run.config.checkpoint.every
    if not every or step % every or step - every not in samples.run.steps:
        return found
    try:
        earlier = samples.vectors(step - every, sample, site)
    except StorageError:
        return found

    def drift(before: NDArray, after: NDArray) -> list[Record]:
        return records({"checkpoint_cosine": checkpoint_cosine(before, after)})

    return found + each_seed(samples.run, step, drift, earlier, vectors)
