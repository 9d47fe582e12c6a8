"""The studies that arithjax ships."""

from collections.abc import Sequence

from arithjax.reporting.report import Report
from arithjax.studies.addition import conditions as addition
from arithjax.studies.addition.recipes import RecipesStudy
from arithjax.studies.addition.report import addition_report
from arithjax.studies.base import Study
from arithjax.studies.collatz import conditions as collatz
from arithjax.studies.collatz.report import collatz_report
from arithjax.studies.condition import Condition
from arithjax.studies.grokking import GrokkingStudy
from arithjax.studies.length import LengthStudy
from arithjax.studies.results import Results

__all__ = ["AdditionStudy", "CollatzStudy", "GrokkingStudy", "LengthStudy", "RecipesStudy"]


class PaperStudy(Study):
    def fixed(self, scale: str) -> tuple[str, ...]:
        """The reports are written for the papers' own tasks, models and conditions."""
        grafting = "init.run", "init.copy", "init.freeze"
        return "task", "objective", "model.name", "model.architecture", "data.resample", *grafting


class AdditionStudy(PaperStudy):
    name = "addition"
    scales = tuple(addition.SCALES)

    def conditions(self, scale: str) -> Sequence[Condition]:
        return addition.conditions(scale)

    def report(self, results: Results) -> Report:
        return addition_report(results)


class CollatzStudy(PaperStudy):
    name = "collatz"
    scales = tuple(collatz.SCALES)

    def conditions(self, scale: str) -> Sequence[Condition]:
        return collatz.conditions(scale)

    def report(self, results: Results) -> Report:
        return collatz_report(results)
