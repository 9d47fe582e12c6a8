"""Accuracy once a probe's direction is projected out (Collatz: Figure 6)."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from arithjax import Run
from arithjax.analysis.probes import fit_probe
from arithjax.edits import project_out
from arithjax.toolkit import (
    SHARE,
    SIGNED_SHARE,
    Contrast,
    Panel,
    Record,
    WithContrast,
    WithSize,
    choose_site,
    each_seed,
    in_parallel,
    records,
)


class Erasure(WithContrast, WithSize):
    """accuracy without a probe's direction"""

    name = "erasure"
    bounds: ClassVar = {"*drop": SIGNED_SHARE, "*": SHARE}
    held_out = ("exact_match", "random_exact_match")
    chance: ClassVar = {"drop": 0}
    figure = (Panel("exact match", ("exact_match", "erased_exact_match", "random_exact_match")),)

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)
        contrast = Contrast(samples, self.contrast)
        site = choose_site(run, self.site, whole_problem=contrast.of_whole_problem)
        sample = samples.held_out(site)
        vectors, labels = samples.vectors(step, sample, site), contrast.labels(sample.features[0])
        probed = np.zeros((len(run.seeds), vectors[0].shape[1]))
        for index, probe in in_parallel(run, step, lambda x: fit_probe(x, labels), vectors).items():
            probed[index] = probe.weights[0]
        random = [
            np.random.default_rng([seed, step]).normal(size=probed.shape[1]) for seed in run.seeds
        ]

        def accuracy(directions: NDArray) -> NDArray:
            edit = project_out(site, directions, **samples.at(site))
            predicted = run.decode(sample.problems, step=step, edits=edit).answer
            return run.task.token_spec.is_right(predicted, sample.problems.answer)

        def one_seed(scored: NDArray, *right: NDArray) -> list[Record]:
            if not scored.any():
                return []
            intact, erased, control = (x[scored].mean() for x in right)
            scores = {
                "exact_match": intact,
                "erased_exact_match": erased,
                "random_exact_match": control,
            }
            return records(scores | {"drop": intact - erased, "random_drop": intact - control})

        # A zero direction removes nothing, so all three scores come from the same program.
        right = map(accuracy, (0 * probed, probed, np.stack(random)))
        return each_seed(run, step, one_seed, samples.scored(sample.problems), *right)
