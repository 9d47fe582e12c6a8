"""Studies: sets of runs, the analyses over them, claims, and a report."""

from arithjax.studies.base import Study
from arithjax.studies.claims import above, below
from arithjax.studies.condition import Condition

__all__ = ["Condition", "Study", "above", "below"]
