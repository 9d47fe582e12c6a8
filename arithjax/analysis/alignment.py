"""Linear alignment of the carry within each pair group (addition: Definition 6.1, Tables 4, 5)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from arithjax.analysis.subject import Row, Subject, rows
from arithjax.errors import NotEnoughData

FEWEST_A_SIDE = 3


class Group(NamedTuple):
    """One group's vectors about their mean, and which of them have the carry."""

    centred: NDArray[np.float64]
    side: NDArray[np.bool_]

    @property
    def difference(self) -> NDArray[np.float64]:
        return self.centred[self.side].mean(axis=0) - self.centred[~self.side].mean(axis=0)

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


def eligible_groups(vectors: NDArray, side: ArrayLike, groups: ArrayLike) -> list[Group]:
    """The groups with at least three vectors on each side, and sides that differ."""
    sides, labels, eligible = np.asarray(side, bool), np.asarray(groups), []
    for label in np.unique(labels):
        members, side = vectors[labels == label].astype(float), sides[labels == label]
        if min(side.sum(), (~side).sum()) >= FEWEST_A_SIDE:
            eligible.append(Group(members - members.mean(axis=0), side))
    return [group for group in eligible if group.difference.any()]


def linear_alignment(vectors: NDArray, side: ArrayLike, groups: ArrayLike) -> Alignment:
    return _average(require_groups([eligible_groups(vectors, side, groups)])[0])


def require_groups(by_seed: list[list[Group]]) -> list[list[Group]]:
    if not any(by_seed):
        raise NotEnoughData(
            f"No group has {FEWEST_A_SIDE} or more training examples on each side of the contrast. "
            "Train on a larger data.size, or choose another digit."
        )
    return by_seed


def groups_by_seed(subject: Subject, step: int) -> list[list[Group]]:
    site = subject.site(subject.contrast)
    sample = subject.training(site)

    def groups(vectors: NDArray, features: pd.DataFrame) -> list[Group]:
        return eligible_groups(vectors, subject.sides(features), subject.groups(features))

    vectors = map(np.nan_to_num, subject.vectors(step, sample, site))
    return require_groups(list(map(groups, vectors, sample.features)))


def measure(subject: Subject, step: int) -> list[Row]:
    def one_seed(groups: list[Group]) -> list[Row]:
        return rows(_average(groups)._asdict() if groups else {"groups_used": 0})

    return subject.each_seed(step, one_seed, groups_by_seed(subject, step))


def _average(groups: list[Group]) -> Alignment:
    values = []
    for group in groups:
        _, spread, components = np.linalg.svd(group.centred, full_matrices=False)
        share = spread[0] ** 2 / np.square(spread).sum()
        values.append((share, abs(components[0] @ group.direction), group.direction_share))
    share, cosine, direction_share = np.mean(values, axis=0).tolist()
    return Alignment(share, cosine, direction_share, len(groups))
