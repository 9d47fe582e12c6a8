"""The studies that arithjax ships. They use only what a user's study can."""

from arithjax.papers.addition.recipes import RecipesStudy
from arithjax.papers.addition.study import AdditionStudy
from arithjax.papers.collatz.study import CollatzStudy
from arithjax.papers.grokking import GrokkingStudy
from arithjax.papers.length import LengthStudy
from arithjax.papers.sequences import SequencesStudy

__all__ = [
    "AdditionStudy",
    "CollatzStudy",
    "GrokkingStudy",
    "LengthStudy",
    "RecipesStudy",
    "SequencesStudy",
]
