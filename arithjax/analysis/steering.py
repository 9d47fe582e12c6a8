"""The causal test: does moving along the carry direction change the predicted digit by one?"""

import functools

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis.alignment import Group, groups_by_seed
from arithjax.analysis.subject import Row, Subject, rows
from arithjax.edits import add_direction

# In units of the distance between the centres with and without a carry.
STRENGTHS = (0.0, 0.5, 1.0, 1.5)
_PROBLEMS = 1000


def carry_direction(groups: list[Group]) -> NDArray[np.float64]:
    """The mean over pair groups of (centre with a carry - centre without)."""
    return np.mean([group.difference for group in groups], axis=0)


def flip_rate(predicted: NDArray, true: NDArray, carry_in: NDArray, base: int) -> float:
    """How often the prediction is the digit that the opposite carry would give."""
    return float((predicted == (true + 1 - 2 * carry_in) % base).mean())


def measure(subject: Subject, step: int) -> list[Row]:
    site, digit, base = subject.site(), subject.digit, subject.task.base
    count = subject.options.size or _PROBLEMS
    problems, cases = subject.test_problems.take(slice(count)), subject.all_features[:count]
    true, carry_in = cases.answer_digit.to_numpy(), cases.carry_in.to_numpy()

    by_seed = groups_by_seed(subject, step)
    nothing = 0 * carry_direction(max(by_seed, key=len))
    carry = np.stack([carry_direction(groups) if groups else nothing for groups in by_seed])
    random = np.stack(
        [np.random.default_rng(seed).normal(size=len(nothing)) for seed in subject.run.seeds]
    )
    random *= (np.linalg.norm(carry, axis=1) / np.linalg.norm(random, axis=1))[:, None]

    def one_seed(metric: str, strength: float, logits: NDArray, groups: list[Group]) -> list[Row]:
        rate = flip_rate(logits[:, :base].argmax(axis=1), true, carry_in, base)
        return rows({metric: rate}, strength=strength) if groups else []

    found, output = [], subject.last_layer("logits")
    for strength in STRENGTHS:
        for metric, direction in ("flip_rate", carry), ("random_flip_rate", random):
            moves = strength * (1 - 2 * carry_in)[None, :, None] * direction[:, None]
            edit = add_direction(site, moves, digit=digit)
            logits = subject.run.activations(problems, output, step, digit=digit, edits=edit)
            count_flips = functools.partial(one_seed, metric, strength)
            found += subject.each_seed(step, count_flips, logits[output], by_seed)
    return found
