"""A claim: a quantity measured on each seed, and the threshold that it is said to pass."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from arithjax.toolkit.statistics import ANY, Limits
from arithjax.toolkit.statistics import (
    FEWEST_SEEDS_FOR_VERDICT,
    Estimate,
    Verdict,
    estimate,
    verdict,
)
from arithjax.reporting.tables import interval, number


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

    @property
    def sentence(self) -> str:
        """What came out, whichever way it went."""
        said = {
            "supported": self.statement,
            "contradicted": f'These runs contradict "{self.statement}"',
            "inconclusive": f'These runs do not settle "{self.statement}"',
        }[self.verdict]
        shown = evidence(self)
        return f"{said}. {shown[:1].upper()}{shown[1:]}."


def evidence(claim: Claim) -> str:
    """Our value beside the published one, and the count of seeds if that withholds a verdict."""
    seeds = claim.result.seeds
    few = f" from only {seeds} seeds" if 1 < seeds < FEWEST_SEEDS_FOR_VERDICT else ""
    if claim.result.std == 0 and not few:
        few = f" in all {seeds} seeds"
    published = "" if claim.published is None else f"; published: {number(claim.published)}"
    return f"{claim.quantity}: {interval(claim.result)}{few}{published}"


def above(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
    within: Limits = ANY,
) -> Claim:
    """The claim that a quantity's mean over seeds lies above a threshold.

    Args:
      statement: the claim in words.
      quantity: what was measured on each seed.
      values: indexed by seed, so that a difference of two is paired.
      threshold: what the 95% interval must exclude, for a verdict.
      published: a paper's value, to stand beside ours.
      within: the lowest and highest possible value, at which the interval is cut off.

    Example:
      >>> arithjax.studies.above("It helps", "gain", [0.10, 0.12, 0.11, 0.09]).verdict
      'supported'
    """
    return Claim(statement, quantity, estimate(values, within), threshold, True, published)


def below(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
    within: Limits = ANY,
) -> Claim:
    """The claim that it lies below, with the arguments of `above`.

    Example:
      >>> arithjax.studies.below("It hurts", "gain", [0.10, 0.12, 0.11, 0.09]).verdict
      'contradicted'
    """
    return Claim(statement, quantity, estimate(values, within), threshold, False, published)


def direction_and_size(
    statement: str,
    quantity: str,
    values: pd.Series,
    published: float,
    no_effect: float = 0,
    within: Limits = ANY,
) -> list[Claim]:
    """An effect can be real and still smaller than published."""
    return [
        above(statement, quantity, values, no_effect, published, within),
        above("... by as much as published", quantity, values, published, published, within),
    ]


def starting(claims: Sequence[Claim], *beginnings: str) -> list[Claim]:
    """The first claim that begins with each of those words, where there is one."""
    found = ([claim for claim in claims if claim.statement.startswith(x)][:1] for x in beginnings)
    return [claim for matches in found for claim in matches]
