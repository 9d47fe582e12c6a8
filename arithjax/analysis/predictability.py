"""Local predictability of each branch in a base (Collatz: appendix B.4). It needs no model."""

import functools

import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import entropy

from arithjax.analysis.subject import Row, Subject, rows
from arithjax.tasks import Task
from arithjax.tasks.base import pool

_WINDOW = 2


def conditional_entropy(given: ArrayLike, outcome: ArrayLike) -> float:
    """H(outcome | given) in bits, from paired observations."""
    pairs = pd.DataFrame({"given": given, "outcome": outcome})
    joint, marginal = pairs.value_counts(), pairs["given"].value_counts()
    return max(float(entropy(joint, base=2) - entropy(marginal, base=2)), 0)


@functools.lru_cache(maxsize=64)
def local_predictability(task: Task, branch: str) -> float:
    """The entropy of the answer's last two digits given the input's, on "even" or "odd" inputs."""
    numbers = [n for (n,) in pool(task) if n % 2 == (branch == "odd")]
    modulus = task.base**_WINDOW
    return conditional_entropy(
        [n % modulus for n in numbers], [task.answer(n) % modulus for n in numbers]
    )


def measure(subject: Subject, step: int) -> list[Row]:
    found = [
        row
        for branch in ("even", "odd")
        for row in rows({"entropy_bits": local_predictability(subject.task, branch)}, branch=branch)
    ]
    return subject.each_seed(step, lambda: found)
