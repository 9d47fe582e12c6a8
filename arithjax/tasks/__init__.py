"""Problems, their tokens, their samplers and their named features."""

from arithjax.tasks.addition import Addition
from arithjax.tasks.base import Task
from arithjax.tasks.collatz import Collatz
from arithjax.tasks.gcd import Gcd
from arithjax.tasks.modular import Modular
from arithjax.tasks.modular_addition import ModularAddition
from arithjax.tasks.multiplication import Multiplication
from arithjax.tasks.subtraction import Subtraction
from arithjax.tasks.tokens import Problems
from arithjax.tasks.variable_addition import VariableAddition

__all__ = [
    "Addition",
    "Collatz",
    "Gcd",
    "Modular",
    "ModularAddition",
    "Multiplication",
    "Problems",
    "Subtraction",
    "Task",
    "VariableAddition",
]
