"""Tests the order of the paper's Figure 3 at every carry count, as the paper claims it."""

import collections
import itertools

from arithjax.papers.addition.claims import (
    IN_DISTRIBUTION,
    OUT_OF_DISTRIBUTION,
    RETRAINED_ORDER,
    retrained_lead,
)
from arithjax.studies import Results, Shown
from arithjax.toolkit import interval


def order_table(results: Results) -> Shown:
    """Has a row for each pair of neighbours in the published order and each carry count."""
    rows = []
    for higher, lower in itertools.pairwise(RETRAINED_ORDER):
        for n_carry in IN_DISTRIBUTION + OUT_OF_DISTRIBUTION:
            claim = retrained_lead(results, higher, lower, n_carry)
            rows.append(
                {
                    "Published as higher": higher.label,
                    "Published as lower": lower.label,
                    "Carries": n_carry,
                    "Difference in accuracy": interval(claim.result),
                    "Verdict": claim.verdict,
                }
            )
    verdicts = collections.Counter(row["Verdict"] for row in rows)
    counts = [f"{count} {verdict}" for verdict, count in verdicts.most_common()]
    caption = (
        "The paper says that the order of Figure 3 holds at every carry count. Of these "
        f"{len(rows)} comparisons between neighbours in that order: {', '.join(counts)}."
    )
    return "retraining_order", caption, rows
