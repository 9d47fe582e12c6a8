"""The causal test: does moving along the carry direction change the predicted digit by one?"""

import functools

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.alignment import Group, groups_by_seed
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.sites import choose_site, last_layer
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


def measure(options: shipped.Steering, samples: Samples, step: int) -> list[Record]:
    site, digit, base = choose_site(samples.run, options.site), samples.digit, samples.task.base
    samples.require_sums()
    count = samples.most(_PROBLEMS)
    problems, cases = samples.test_problems.take(slice(count)), samples.all_features[:count]
    true, carry_in = cases.answer_digit.to_numpy(), cases.carry_in.to_numpy()

    # The direction comes from the training set, whichever problems are then moved along it.
    by_seed = groups_by_seed(samples.of_own_problems, step, options.site)
    nothing = 0 * carry_direction(max(by_seed, key=len))
    carry = np.stack([carry_direction(groups) if groups else nothing for groups in by_seed])
    random = np.stack(
        [np.random.default_rng(seed).normal(size=len(nothing)) for seed in samples.run.seeds]
    )
    random *= (np.linalg.norm(carry, axis=1) / np.linalg.norm(random, axis=1))[:, None]

    def one_seed(
        metric: str, strength: float, logits: NDArray, groups: list[Group], scored: NDArray
    ) -> list[Record]:
        if not groups or not scored.any():
            return []
        predicted = logits[scored, :base].argmax(axis=1)
        rate = flip_rate(predicted, true[scored], carry_in[scored], base)
        return records({metric: rate}, {"strength": strength})

    found, output, scored = [], last_layer(samples.run, "logits"), samples.scored(problems)
    for strength in STRENGTHS:
        for metric, direction in ("flip_rate", carry), ("random_flip_rate", random):
            moves = strength * (1 - 2 * carry_in)[None, :, None] * direction[:, None]
            edit = add_direction(site, moves, digit=digit)
            logits = samples.run.activations(
                problems, output, step, digit=digit, edits=edit, answer_input=samples.answer_input
            )
            count_flips = functools.partial(one_seed, metric, strength)
            found += each_seed(samples.run, step, count_flips, logits[output], by_seed, scored)
    return found
