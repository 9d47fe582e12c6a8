"""Local predictability of each branch in a base (Collatz: appendix B.4). It needs no model."""

from typing import ClassVar

import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import entropy

from arithjax import Analysis, Run, Task
from arithjax.toolkit import POSITIVE, Panel, Record, each_seed, records

_WINDOW = 2


def conditional_entropy(given: ArrayLike, outcome: ArrayLike) -> float:
    """H(outcome | given) in bits, from paired observations."""
    pairs = pd.DataFrame({"given": given, "outcome": outcome})
    joint, marginal = pairs.value_counts(), pairs["given"].value_counts()
    return max(float(entropy(joint, base=2) - entropy(marginal, base=2)), 0)


def local_predictability(task: Task, branch: str) -> float:
    """The entropy of the answer's last two digits given the input's, on "even" or "odd" inputs."""
    numbers = [n for (n,) in task.problem_pool() if n % 2 == (branch == "odd")]
    modulus = task.base**_WINDOW
    return conditional_entropy(
        [n % modulus for n in numbers], [task.answer(n) % modulus for n in numbers]
    )


class Predictability(Analysis):
    """local predictability by branch"""

    name = "predictability"
    task = "collatz"
    takes_problems = False
    bounds: ClassVar = {"entropy_bits": POSITIVE}
    figure = (Panel("conditional entropy (bits)", ("entropy_bits",), "branch"),)

    def measure(self, run: Run, step: int) -> list[Record]:
        assert isinstance(run.task, Task)
        found = []
        for branch in "even", "odd":
            bits = local_predictability(run.task, branch)
            found += records({"entropy_bits": bits}, {"branch": branch})
        return each_seed(run, step, lambda: found)
