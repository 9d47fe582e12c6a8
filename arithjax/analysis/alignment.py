"""Linear alignment of the carry within each pair group (addition: Definition 6.1, Tables 4, 5)."""

from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from arithjax import Run
from arithjax.errors import NotEnoughData
from arithjax.toolkit import (
    POSITIVE,
    SHARE,
    Contrast,
    OfVectors,
    Panel,
    Record,
    Samples,
    WithContrast,
    choose_site,
    each_seed,
    records,
)

FEWEST_A_LABEL = 3


class Group(NamedTuple):
    """One group's vectors about their mean, and which of them have the carry."""

    centred: NDArray[np.float64]
    labels: NDArray[np.bool_]

    @property
    def difference(self) -> NDArray[np.float64]:
        return self.centred[self.labels].mean(axis=0) - self.centred[~self.labels].mean(axis=0)

    @property
    def direction(self) -> NDArray[np.float64]:
        return self.difference / np.linalg.norm(self.difference)

    @property
    def direction_share(self) -> float:
        return float(np.square(self.centred @ self.direction).sum() / np.square(self.centred).sum())


class Alignment(NamedTuple):
    """Means over the groups.

    Attributes:
      linear_alignment: the first principal component's share of variance. Small groups inflate it.
      pc1_cosine: that component's absolute cosine with the difference of the two sides' centres.
      direction_share: the share of variance along that difference itself.
    """

    linear_alignment: float
    pc1_cosine: float
    direction_share: float
    groups_used: int


def eligible_groups(vectors: NDArray, labels: ArrayLike, groups: ArrayLike) -> list[Group]:
    """The groups with at least three vectors of each label, and centres that differ."""
    labels, groups, eligible = np.asarray(labels, bool), np.asarray(groups), []
    for group in np.unique(groups):
        members, own = vectors[groups == group].astype(float), labels[groups == group]
        if min(own.sum(), (~own).sum()) >= FEWEST_A_LABEL:
            eligible.append(Group(members - members.mean(axis=0), own))
    return [group for group in eligible if group.difference.any()]


def linear_alignment(vectors: NDArray, labels: ArrayLike, groups: ArrayLike) -> Alignment:
    return _average(require_groups([eligible_groups(vectors, labels, groups)])[0])


def require_groups(by_seed: list[list[Group]]) -> list[list[Group]]:
    if not any(by_seed):
        raise NotEnoughData(
            f"No group has {FEWEST_A_LABEL} or more training examples on each side of the "
            "contrast. Train on a larger data.size, or choose another digit or slot."
        )
    return by_seed


def groups_by_seed(
    samples: Samples,
    step: int,
    site: str | None,
    contrast: str | None = None,
    run: Run | None = None,
) -> list[list[Group]]:
    """`run` gives the weights, if not the samples' own."""
    feature = Contrast(samples, contrast)
    site = choose_site(samples.run, site, whole_problem=feature.of_whole_problem)
    sample = samples.training(site)

    def groups(vectors: NDArray, features: pd.DataFrame) -> list[Group]:
        return eligible_groups(vectors, feature.labels(features), feature.groups(features))

    vectors = map(np.nan_to_num, samples.vectors(step, sample, site, run))
    by_seed = list(map(groups, vectors, sample.features))
    return by_seed if run else require_groups(by_seed)


class LinearAlignment(OfVectors, WithContrast):
    """linear alignment"""

    name = "alignment"
    bounds: ClassVar = {"groups_used": POSITIVE, "*": SHARE}
    chance: ClassVar = {"linear_alignment": "untrained_linear_alignment"}
    figure = (
        Panel("PC1's share of variance", ("linear_alignment", "untrained_linear_alignment")),
        Panel("the direction's share of variance", ("direction_share", "shuffled_direction_share")),
        Panel("cosine of the two", ("pc1_cosine", "shuffled_pc1_cosine")),
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        def one_seed(groups: list[Group], untrained: list[Group]) -> list[Record]:
            if not groups:
                return records({"groups_used": 0})
            metrics, shuffle = _average(groups)._asdict(), np.random.default_rng(0).permutation
            shuffled = [x._replace(labels=shuffle(x.labels)) for x in groups]
            if shuffled := [group for group in shuffled if group.difference.any()]:
                _, cosine, share, _ = _average(shuffled)
                metrics |= {"shuffled_pc1_cosine": cosine, "shuffled_direction_share": share}
            if untrained:
                metrics["untrained_linear_alignment"] = _average(untrained).linear_alignment
            return records(metrics)

        samples, where = self.samples(run), (self.site, self.contrast)
        by_seed = groups_by_seed(samples, step, *where)
        return each_seed(run, step, one_seed, by_seed, samples.once(_untrained, *where))


def _untrained(samples: Samples, site: str | None, contrast: str | None) -> list[list[Group]]:
    """The same groups under each seed's random initial weights, before any graft."""
    return groups_by_seed(samples, samples.run.steps[0], site, contrast, samples.run.untrained())


def _average(groups: list[Group]) -> Alignment:
    values = []
    for group in groups:
        _, spread, components = np.linalg.svd(group.centred, full_matrices=False)
        share = spread[0] ** 2 / np.square(spread).sum()
        values.append((share, abs(components[0] @ group.direction), group.direction_share))
    share, cosine, direction_share = np.mean(values, axis=0).tolist()
    return Alignment(share, cosine, direction_share, len(groups))
