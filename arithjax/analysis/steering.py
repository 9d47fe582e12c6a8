"""The causal test: does moving along the carry direction change the predicted digit by one?"""

import functools
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from arithjax import Run
from arithjax.analysis.alignment import Group, groups_by_seed
from arithjax.analysis.failures import sums_of
from arithjax.edits import add_direction
from arithjax.toolkit import (
    SHARE,
    AtSite,
    Panel,
    Record,
    WithSize,
    choose_site,
    each_seed,
    last_layer,
    records,
)

# In units of the distance between the centres with and without a carry.
STRENGTHS = (0.0, 0.5, 1.0, 1.5)
_PROBLEMS = 1000


def carry_direction(groups: list[Group]) -> NDArray[np.float64]:
    """The mean over pair groups of (centre with a carry - centre without)."""
    return np.mean([group.difference for group in groups], axis=0)


def flip_rate(predicted: NDArray, true: NDArray, carry_in: NDArray, base: int) -> float:
    """How often the prediction is the digit that the opposite carry would give."""
    return float((predicted == (true + 1 - 2 * carry_in) % base).mean())


class Steering(AtSite, WithSize):
    """moving along the carry direction"""

    name = "steering"
    task = "addition"
    bounds: ClassVar = {"*": SHARE}
    held_out = ("flip_rate", "random_flip_rate")
    chance: ClassVar = {"flip_rate": "random_flip_rate"}
    figure = (Panel("digits moved by one", ("flip_rate", "random_flip_rate"), "strength"),)

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)
        site, base = choose_site(run, self.site), sums_of(samples).base
        count = samples.most(_PROBLEMS)
        problems, cases = samples.test_problems.take(slice(count)), samples.all_features[:count]
        true, carry_in = cases.answer_digit.to_numpy(), cases.carry_in.to_numpy()

        # The direction comes from the training set, whichever problems are then moved along it.
        by_seed = groups_by_seed(samples.of_own_problems, step, self.site)
        nothing = 0 * carry_direction(max(by_seed, key=len))
        carry = np.stack([carry_direction(groups) if groups else nothing for groups in by_seed])
        random = np.stack(
            [np.random.default_rng(seed).normal(size=len(nothing)) for seed in run.seeds]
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

        found, output, scored = [], last_layer(run, "logits"), samples.scored(problems)
        for strength in STRENGTHS:
            for metric, direction in ("flip_rate", carry), ("random_flip_rate", random):
                moves = strength * (1 - 2 * carry_in)[None, :, None] * direction[:, None]
                edit = add_direction(site, moves, **samples.place.keyword)
                logits = samples.activations(problems, output, step, edits=edit)
                count_flips = functools.partial(one_seed, metric, strength)
                found += each_seed(run, step, count_flips, logits, by_seed, scored)
        return found
