"""Local predictability of each branch in a base (Collatz: appendix B.4). It needs no model."""

import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import entropy

from arithjax.analysis import shipped
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.tasks import Task
from arithjax.tasks.base import pool

_WINDOW = 2


def conditional_entropy(given: ArrayLike, outcome: ArrayLike) -> float:
    """H(outcome | given) in bits, from paired observations."""
    pairs = pd.DataFrame({"given": given, "outcome": outcome})
    joint, marginal = pairs.value_counts(), pairs["given"].value_counts()
    return max(float(entropy(joint, base=2) - entropy(marginal, base=2)), 0)


def local_predictability(task: Task, branch: str) -> float:
    """The entropy of the answer's last two digits given the input's, on "even" or "odd" inputs."""
    numbers = [n for (n,) in pool(task) if n % 2 == (branch == "odd")]
    modulus = task.base**_WINDOW
    return conditional_entropy(
        [n % modulus for n in numbers], [task.answer(n) % modulus for n in numbers]
    )


def measure(options: shipped.Predictability, samples: Samples, step: int) -> list[Record]:
    found = [
        row
        for branch in ("even", "odd")
        for row in records(
            {"entropy_bits": local_predictability(samples.task, branch)}, {"branch": branch}
        )
    ]
    return each_seed(samples.run, step, lambda: found)
