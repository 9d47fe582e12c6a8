"""How groups of representations lie (addition: Tables 2, 6 and 7)."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from arithjax import Run
from arithjax.toolkit import (
    SIGNED_SHARE,
    OfVectors,
    Panel,
    Record,
    WithFeatures,
    choose_features,
    choose_site,
    each_seed,
    records,
)


def cosine(a: NDArray, b: NDArray) -> NDArray[np.float64]:
    """Along the last axis; 0 where either vector is zero."""
    lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return (a * b).sum(axis=-1) / np.where(lengths > 0, lengths, 1)


def group_similarities(vectors: NDArray, groups: ArrayLike) -> tuple[float, float]:
    """S_center and S_within, with every group weighing the same.

    S_center is the mean cosine of a group's centre with the mean of the centres, and S_within the
    mean over groups of their vectors' mean cosine with the centre.
    """
    labels = np.asarray(groups)
    members = [vectors[labels == label].astype(float) for label in np.unique(labels)]
    centres = np.stack([group.mean(axis=0) for group in members])
    within = [cosine(group, centre).mean() for group, centre in zip(members, centres, strict=True)]
    return float(cosine(centres, centres.mean(axis=0)).mean()), float(np.mean(within))


class Geometry(OfVectors, WithFeatures):
    """S_center and S_within by group"""

    name = "geometry"
    bounds: ClassVar = {"*": SIGNED_SHARE}
    figure = (Panel("mean cosine", ("s_center", "s_within"), "group"),)

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)
        site, table = choose_site(run, self.site), samples.all_features
        of_place = [name for name in table if name not in samples.test_features]
        names = choose_features(self.features or (of_place if len(of_place) > 1 else ()), table)

        def one_seed(vectors: NDArray, features: pd.DataFrame) -> Iterator[Record]:
            for name in names:
                if features[name].nunique() > 1:
                    s_center, s_within = group_similarities(vectors, features[name])
                    yield from records(
                        {"s_center": s_center, "s_within": s_within}, {"group": name}
                    )

        sample = samples.training(site)
        return each_seed(run, step, one_seed, samples.vectors(step, sample, site), sample.features)
