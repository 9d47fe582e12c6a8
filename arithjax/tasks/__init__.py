"""Problems, their tokens, their samplers and their named features."""

from arithjax.tasks.base import TokenTask
from arithjax.tasks.integers.addition import Addition
from arithjax.tasks.integers.collatz import Collatz
from arithjax.tasks.integers.forgetting import AdditionThenSubtraction
from arithjax.tasks.integers.gcd import Gcd
from arithjax.tasks.integers.modular import Modular
from arithjax.tasks.integers.modular_addition import ModularAddition
from arithjax.tasks.integers.multiplication import Multiplication
from arithjax.tasks.integers.subtraction import Subtraction
from arithjax.tasks.integers.task import Task
from arithjax.tasks.integers.variable_addition import VariableAddition
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.sequences.group_words import GroupWords
from arithjax.tasks.sequences.parity import Parity
from arithjax.tasks.sequences.path_star import PathStar
from arithjax.tasks.sequences.sorting import Sorting
from arithjax.tasks.sequences.task import SequenceTask
from arithjax.tasks.tokens import Place, Problems, among

__all__ = [
    "Addition",
    "AdditionThenSubtraction",
    "Collatz",
    "Gcd",
    "GroupWords",
    "Mixture",
    "Modular",
    "ModularAddition",
    "Multiplication",
    "Parity",
    "PathStar",
    "Place",
    "Problems",
    "SequenceTask",
    "Sorting",
    "Subtraction",
    "Task",
    "TokenTask",
    "VariableAddition",
    "among",
]
