"""The steps that each seed needs to reach an accuracy, read from the training log."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from arithjax.analysis.subject import Row, Subject, rows


def steps_to_threshold(steps: ArrayLike, values: ArrayLike, threshold: float) -> int | None:
    """The first step whose value is at least `threshold`, or None."""
    reached = np.asarray(steps)[np.asarray(values) >= threshold]
    return int(reached.min()) if len(reached) else None


def measure(subject: Subject, step: int) -> list[Row]:
    log = subject.run.metrics

    def one_seed(seed: int) -> Iterator[Row]:
        for split in "train", "held_out":
            curve = log[
                (log.seed == seed) & (log.metric == f"{split}_accuracy") & (log.step <= step)
            ]
            for threshold in subject.options.thresholds:
                first = steps_to_threshold(curve.step, curve.value, threshold)
                metrics = (
                    {"never_reached": 1} if first is None else {"never_reached": 0, "steps": first}
                )
                yield from rows(metrics, split=split, threshold=threshold)

    return subject.each_seed(step, one_seed, subject.run.seeds)
