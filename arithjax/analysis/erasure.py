"""Accuracy once a probe's direction is projected out (Collatz: Figure 6)."""

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.accuracy import exact_match
from arithjax.analysis.features import Contrast
from arithjax.analysis.probes import fit_probe
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, in_parallel, records
from arithjax.analysis.sites import choose_site
from arithjax.edits import project_out


def measure(options: shipped.Erasure, samples: Samples, step: int) -> list[Record]:
    run, contrast = samples.run, Contrast(samples, options.contrast)
    site = choose_site(run, options.site, whole_problem=contrast.of_whole_problem)
    sample = samples.held_out(site)
    vectors, labels = samples.vectors(step, sample, site), contrast.labels(sample.features[0])
    probed = np.zeros((len(run.seeds), vectors[0].shape[1]))
    for index, probe in in_parallel(
        samples.run, step, lambda x: fit_probe(x, labels), vectors
    ).items():
        probed[index] = probe.weights[0]
    random = [
        np.random.default_rng([seed, step]).normal(size=probed.shape[1]) for seed in run.seeds
    ]

    def accuracy(directions: NDArray) -> NDArray:
        edit = project_out(site, directions, digit=samples.digit_at(site))
        predicted = run.decode(sample.problems, step=step, edits=edit).answer
        return exact_match(predicted, sample.problems.answer)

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
