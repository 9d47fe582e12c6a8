"""The steps that each seed needs to reach an accuracy, read from the training log."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arithjax.analysis import shipped
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, records
from arithjax.errors import NotEnoughData, StorageError

# Early runs logged accuracies in float32, where 70 of 100 is 0.699999988.
_ROUNDING = 2e-7


def reaches(values: Any, threshold: float) -> Any:
    return values >= threshold * (1 - _ROUNDING)


def steps_to_threshold(steps: ArrayLike, values: ArrayLike, threshold: float) -> int | None:
    """The first step whose value is at least `threshold`, or None."""
    reached = np.asarray(steps)[reaches(np.asarray(values), threshold)]
    return int(reached.min()) if len(reached) else None


def measure(options: shipped.Thresholds, samples: Samples, step: int) -> list[Record]:
    run = samples.run
    run._require_stored("training log")
    if run._directory.is_imported:
        raise NotEnoughData(f"{run.path} was trained elsewhere, and has no training log.")
    log, gap = run.lineage.log(step)
    if gap:
        raise StorageError(f"{gap} Restore it, or train in a new workdir.")
    first_steps, logged = {}, {}
    for split in "train", "held_out", "test":
        curves = log[(log["metric"] == f"{split}_accuracy") & (log["step"] <= step)]
        # An older run's log may turn from one name to the other, where it was resumed.
        logged[split] = set(curves.loc[curves["step"] == 0, "seed"])
        for threshold in options.thresholds:
            reached = curves[reaches(curves["value"], threshold)]
            first_steps[split, threshold] = reached.groupby("seed")["step"].min().to_dict()
    return [
        record
        for seed in run.seeds
        for (split, threshold), first in first_steps.items()
        if seed in logged[split]
        for record in records(
            {"never_reached": 0, "steps": first[seed]} if seed in first else {"never_reached": 1},
            {"seed": seed, "split": split, "threshold": threshold},
        )
    ]
