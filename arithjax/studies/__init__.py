"""Studies: sets of runs, the analyses over them, claims, and a report."""

from arithjax.studies.base import Section, Shown, Study
from arithjax.studies.claims import Claim, above, below, direction_and_size
from arithjax.studies.condition import Condition
from arithjax.studies.results import Results

__all__ = [
    "Claim",
    "Condition",
    "Results",
    "Section",
    "Shown",
    "Study",
    "above",
    "below",
    "direction_and_size",
]
