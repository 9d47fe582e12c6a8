"""A claim: a quantity measured on each seed, and the threshold that it is said to pass."""

from typing import NamedTuple

import pandas as pd

from arithjax.analysis.statistics import Estimate, Verdict, estimate, verdict


class Claim(NamedTuple):
    statement: str
    quantity: str
    result: Estimate
    threshold: float
    above: bool
    published: float | None

    @property
    def verdict(self) -> Verdict:
        return verdict(self.result, self.threshold, above=self.above)


def above(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
) -> Claim:
    """`values` is indexed by seed, so a difference of two is paired."""
    return Claim(statement, quantity, estimate(values), threshold, True, published)


def below(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
) -> Claim:
    return Claim(statement, quantity, estimate(values), threshold, False, published)


def direction_and_size(
    statement: str, quantity: str, values: pd.Series, published: float, no_effect: float = 0
) -> list[Claim]:
    """An effect can be real and still smaller than published."""
    return [
        above(statement, quantity, values, no_effect, published),
        above("... by as much as published", quantity, values, published, published),
    ]
