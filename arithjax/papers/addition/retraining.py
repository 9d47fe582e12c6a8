"""Tests how the paper's Figure 3 ranks the retrained models, at every carry count."""

import collections
import itertools

from arithjax.papers.addition.claims import (
    IN_DISTRIBUTION,
    OUT_OF_DISTRIBUTION,
    RETRAINED_RANKING,
    retrained_lead,
)
from arithjax.studies import Results, Shown
from arithjax.toolkit import interval


def ranking_table(results: Results) -> Shown:
    """Compares each model with the next in the published ranking, at each carry count."""
    rows = []
    for higher, lower in itertools.pairwise(RETRAINED_RANKING):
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
        "The paper says that Figure 3's ranking holds at every carry count. Comparing each model "
        f"with the next gives {len(rows)} verdicts: {', '.join(counts)}."
    )
    return "retraining_order", caption, rows
