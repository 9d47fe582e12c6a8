"""A claim: a quantity measured on each seed, and the threshold that it is said to pass."""

import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from arithjax.toolkit.statistics import (
    ANY,
    FEWEST_SEEDS_FOR_VERDICT,
    Estimate,
    Limits,
    Verdict,
    estimate,
    verdict,
)
from arithjax.toolkit.tables import interval, number


class Claim(NamedTuple):
    """What `above` and `below` give.

    Example:
      >>> claim = arithjax.studies.above("It helps", "gain", [0.10, 0.12, 0.11, 0.09])
      >>> claim.verdict, claim.not_tested("its rival was not tuned").verdict
      ('supported', 'not tested')
    """

    statement: str
    quantity: str
    result: Estimate
    threshold: float
    above: bool
    published: float | None = None
    id: str = ""
    unfair: str = ""

    def not_tested(self, reason: str) -> "Claim":
        """The same claim with no verdict, since it had no fair trial. The report gives `reason`."""
        return self._replace(unfair=reason)

    @property
    def verdict(self) -> Verdict:
        if self.unfair:
            return "not tested"
        return verdict(self.result, self.threshold, above=self.above)

    @property
    def sentence(self) -> str:
        """What came out, whichever way it went."""
        said = {
            "supported": self.statement,
            "contradicted": f'These runs contradict "{self.statement}"',
            "inconclusive": f'These runs do not settle "{self.statement}"',
            "not tested": f'These runs do not test "{self.statement}"',
        }[self.verdict]
        shown = evidence(self)
        return f"{said}. {shown[:1].upper()}{shown[1:]}."


def evidence(claim: Claim) -> str:
    """Our value beside the published one, and whatever withholds a verdict."""
    seeds = claim.result.seeds
    few = f" from only {seeds} seeds" if 1 < seeds < FEWEST_SEEDS_FOR_VERDICT else ""
    if claim.result.std == 0 and not few:
        few = f" in all {seeds} seeds"
    published = "" if claim.published is None else f"; published: {number(claim.published)}"
    unfair = f"; but {claim.unfair}" if claim.unfair else ""
    return f"{claim.quantity}: {interval(claim.result)}{few}{published}{unfair}"


def above(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
    within: Limits = ANY,
    *,
    id: str = "",
) -> Claim:
    """The claim that a quantity's mean over seeds lies above a threshold.

    Args:
      statement: the claim in words.
      quantity: what was measured on each seed.
      values: indexed by seed, so that a difference of two is paired.
      threshold: what the 95% interval must exclude, for a verdict.
      published: a paper's value, to stand beside ours.
      within: the lowest and highest possible value, at which the interval is cut off.
      id: what sections and the headline call it.

    Example:
      >>> arithjax.studies.above("It helps", "gain", [0.10, 0.12, 0.11, 0.09]).verdict
      'supported'
    """
    return Claim(statement, quantity, estimate(values, within), threshold, True, published, id)


def below(
    statement: str,
    quantity: str,
    values: pd.Series,
    threshold: float = 0,
    published: float | None = None,
    within: Limits = ANY,
    *,
    id: str = "",
) -> Claim:
    """The claim that it lies below, with the arguments of `above`.

    Example:
      >>> arithjax.studies.below("It hurts", "gain", [0.10, 0.12, 0.11, 0.09]).verdict
      'contradicted'
    """
    return Claim(statement, quantity, estimate(values, within), threshold, False, published, id)


def direction_and_size(
    statement: str,
    quantity: str,
    values: pd.Series,
    published: float,
    no_effect: float = 0,
    within: Limits = ANY,
    *,
    id: str = "",
) -> list[Claim]:
    """Two claims, since an effect can be real and still smaller than published.

    Args:
      statement, quantity, values, published, within, id: as for `above`. The id is the first's.
      no_effect: the first one's threshold.

    Example:
      >>> gains = [0.10, 0.12, 0.11, 0.09]
      >>> [x.verdict for x in arithjax.studies.direction_and_size("It helps", "gain", gains, 0.2)]
      ['supported', 'contradicted']
    """
    return [
        above(statement, quantity, values, no_effect, published, within, id=id),
        above("... by as much as published", quantity, values, published, published, within),
    ]


def with_ids(claims: Sequence[Claim], pattern: str) -> list[Claim]:
    return [claim for claim in claims if claim.id and fnmatch.fnmatchcase(claim.id, pattern)]
