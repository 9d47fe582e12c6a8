"""Accuracy once a probe's direction is projected out (Collatz: Figure 6)."""

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis.accuracy import exact_match
from arithjax.analysis.probes import fit_probe
from arithjax.analysis.subject import Row, Subject, rows
from arithjax.edits import project_out


def measure(subject: Subject, step: int) -> list[Row]:
    run, site = subject.run, subject.site(subject.contrast)
    sample = subject.held_out(site)
    vectors, labels = subject.vectors(step, sample, site), subject.sides(sample.features[0])
    probed = np.zeros((len(run.seeds), vectors[0].shape[1]))
    for index, probe in subject.in_parallel(step, lambda x: fit_probe(x, labels), vectors).items():
        probed[index] = probe.weights[0]
    random = [
        np.random.default_rng([seed, step]).normal(size=probed.shape[1]) for seed in run.seeds
    ]

    def accuracy(directions: NDArray) -> NDArray:
        edit = project_out(site, directions, digit=subject.digit_at(site))
        predicted = run.decode(sample.problems, step=step, edits=edit).answer
        return exact_match(predicted, sample.problems.answer).mean(axis=1)

    def one_seed(intact: float, erased: float, control: float) -> list[Row]:
        scores = {
            "exact_match": intact,
            "erased_exact_match": erased,
            "random_exact_match": control,
        }
        return rows(scores | {"drop": intact - erased, "random_drop": intact - control})

    # A zero direction removes nothing, so all three scores come from the same program.
    return subject.each_seed(step, one_seed, *map(accuracy, (0 * probed, probed, np.stack(random))))
