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
    """The claim that a quantity's mean over seeds lies above a threshold.

    Args:
      statement: the claim in words.
      quantity: what was measured on each seed.
      values: indexed by seed, so that a difference of two is paired.
      threshold: what the 95% interval must exclude, for a verdict.
      published: a paper's value, to stand beside ours.

    Example:
      >>> arithjax.studies.above("It helps", "gain", [0.10, 0.12, 0.11, 0.09]).verdict
      'supported'
    """
    return Claim(statement, quantity, estimate(values), threshold, True, published)


def below(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
) -> Claim:
    """The claim that it lies below, with the arguments of `above`.

    Example:
      >>> arithjax.studies.below("It hurts", "gain", [0.10, 0.12, 0.11, 0.09]).verdict
      'contradicted'
    """
    return Claim(statement, quantity, estimate(values), threshold, False, published)


def direction_and_size(
    statement: str, quantity: str, values: pd.Series, published: float, no_effect: float = 0
) -> list[Claim]:
    """An effect can be real and still smaller than published."""
    return [
        above(statement, quantity, values, no_effect, published),
        above("... by as much as published", quantity, values, published, published),
    ]
