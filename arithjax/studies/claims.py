"""A claim: a quantity measured on each seed, and the threshold that it is said to pass."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from arithjax.analysis.statistics import Estimate, Verdict, estimate, verdict
from arithjax.reporting.report import Report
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


def add_claims(report: Report, name: str, caption: str, claims: Iterable[Claim]) -> None:
    rows: list[dict[str, Any]] = [
        {
            "Claim": claim.statement,
            "Measured on each seed": claim.quantity,
            "Holds if": f"{'>' if claim.above else '<'} {claim.threshold:.3g}",
            "Published": "" if claim.published is None else number(claim.published),
            "Ours [95% interval]": interval(claim.result),
            "Seeds": claim.result.seeds,
            "Verdict": claim.verdict,
        }
        for claim in claims
    ]
    if rows:
        report.table(name, caption, rows)
