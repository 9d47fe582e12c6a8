"""Failure modes at one answer digit (addition: Table 1)."""

import random
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import Run, Task
from arithjax.errors import NotEnoughData
from arithjax.tasks import Problems
from arithjax.toolkit import (
    POSITIVE,
    SHARE,
    AtPlace,
    Panel,
    Record,
    Samples,
    WithSize,
    each_seed,
    last_layer,
    records,
)

_PROBLEMS = 5000


class FailureModes(NamedTuple):
    """Which cases failed in each way. The first two are the carry-state failures."""

    missed_carry: NDArray[np.bool_]
    spurious_carry: NDArray[np.bool_]
    other: NDArray[np.bool_]


def classify(predicted: NDArray, true: NDArray, carry_in: NDArray, base: int) -> FailureModes:
    """A missed carry gives the digit one too low, and a spurious carry one too high."""
    missed = (carry_in == 1) & (predicted == (true - 1) % base)
    spurious = (carry_in == 0) & (predicted == (true + 1) % base)
    return FailureModes(missed, spurious, (predicted != true) & ~missed & ~spurious)


def sums_of(samples: Samples) -> Task:
    """The task, if its answers are still sums."""
    task, problems = samples.task, samples.task.decode(samples.test_problems)
    if not isinstance(task, Task) or any(task.answer(a, b) != a + b for a, b in problems):
        raise NotEnoughData(
            f"This is about the carries of a + b, and {task.name} has other answers."
        )
    return task


class Failures(AtPlace, WithSize):
    """carry-state failures at a digit"""

    name = "failures"
    task = "addition"
    bounds: ClassVar = {"*_rate*": SHARE, "*_share": SHARE, "*": POSITIVE}
    chance: ClassVar = {"failure_rate": 0.9}
    figure = (
        Panel("failure rate", ("failure_rate",)),
        Panel("failures", ("missed_carry_failures", "spurious_carry_failures", "other_failures")),
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)
        base, site = sums_of(samples).base, last_layer(run, "logits")
        problems, answer_input, cases = samples.once(_cases, self.size or _PROBLEMS)
        logits = samples.activations(problems, site, step, answer_input=answer_input)

        def one_seed(logits: NDArray, training: pd.DataFrame) -> Iterator[Record]:
            predicted = logits[:, :base].argmax(axis=1)
            kinds = classify(
                predicted, cases.answer_digit.to_numpy(), cases.carry_in.to_numpy(), base
            )
            failed = np.any(kinds, axis=0)
            yield from records(
                {"cases": len(failed), "failures": failed.sum(), "failure_rate": failed.mean()}
            )
            yield from records(
                {f"{kind}_failures": which.sum() for kind, which in kinds._asdict().items()}
            )
            if failed.any():
                shares = {"carry_state": ~kinds.other, **kinds._asdict()}
                yield from records(
                    {f"{kind}_share": which[failed].mean() for kind, which in shares.items()}
                )
            # Only these weights have met one known training set, and nothing else.
            lineage = run.lineage
            if (
                run.config.data.resample == "never"
                and lineage.knows_training
                and not lineage.ancestors
            ):
                seen = np.isin(
                    2 * cases.pair + cases.carry_in, 2 * training.pair + training.carry_in
                )
                for exposure, chosen in ("seen", seen), ("unseen", ~seen):
                    metrics = {
                        "cases_by_exposure": chosen.sum(),
                        "failures_by_exposure": failed[chosen].sum(),
                    }
                    if chosen.any():
                        metrics["failure_rate_by_exposure"] = failed[chosen].mean()
                    yield from records(metrics, {"exposure": exposure})

        trained = samples.of_own_problems.training(site).features
        return each_seed(run, step, one_seed, logits, trained)


def _cases(samples: Samples, count: int) -> tuple[Problems, NDArray, pd.DataFrame]:
    """Unconstrained problems, the model's view of their answers, and their features."""
    task, draw, problems = sums_of(samples), random.Random(0).randrange, samples.test_problems
    if not samples.given:
        ranges = task.operands()
        problems = task.encode(
            [tuple(draw(r.start, r.stop, r.step) for r in ranges) for _ in range(count)]
        )
    problems, shown = samples.as_in_training(problems)
    return problems, shown, samples.features_of(problems)
