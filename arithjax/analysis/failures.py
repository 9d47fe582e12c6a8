"""Failure modes at one answer digit (addition: Table 1)."""

import functools
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import backend
from arithjax.analysis import shipped
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.sites import last_layer
from arithjax.errors import NotEnoughData
from arithjax.randomness import Purpose, key_for
from arithjax.tasks import Problems
from arithjax.tasks.tokens import MASK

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


def measure(options: shipped.Failures, samples: Samples, step: int) -> list[Record]:
    run, base = samples.run, samples.task.base
    samples.require_sums()
    problems, answer_input, cases = _cases(samples, options.size or _PROBLEMS)
    site = last_layer(samples.run, "logits")
    logits = run.activations(problems, site, step, digit=samples.digit, answer_input=answer_input)

    def one_seed(logits: NDArray, training: pd.DataFrame) -> Iterator[Record]:
        predicted = logits[:, :base].argmax(axis=1)
        kinds = classify(predicted, cases.answer_digit.to_numpy(), cases.carry_in.to_numpy(), base)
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
        if run.config.data.resample == "never" and lineage.knows_training and not lineage.ancestors:
            seen = np.isin(2 * cases.pair + cases.carry_in, 2 * training.pair + training.carry_in)
            for exposure, chosen in ("seen", seen), ("unseen", ~seen):
                metrics = {
                    "cases_by_exposure": chosen.sum(),
                    "failures_by_exposure": failed[chosen].sum(),
                }
                if chosen.any():
                    metrics["failure_rate_by_exposure"] = failed[chosen].mean()
                yield from records(metrics, {"exposure": exposure})

    trained = samples.of_own_problems.training(site).features
    return each_seed(run, step, one_seed, logits[site], trained)


@functools.lru_cache(maxsize=1)
def _cases(samples: Samples, count: int) -> tuple[Problems, NDArray, pd.DataFrame]:
    """Problems with unconstrained operands, the model's view of their answers, and their features.

    AR is teacher-forced. MDM gets its forward process, and only the cases that mask the digit.
    """
    task, objective, draw = samples.task, samples.run.config.objective, random.Random(0).randrange
    if samples.run._given:
        problems, count = samples.test_problems, samples.test_problems.size
    else:
        problems = task.encode(
            [tuple(draw(r.start, r.stop, r.step) for r in task.operands()) for _ in range(count)]
        )
    answer_input = problems.answer
    if not objective.causal:
        shape = answer_input.shape
        masked = np.asarray(
            backend.jit(lambda: objective.masks(key_for(0, Purpose.HELD_OUT), shape).masked)()
        )
        keep = masked[np.arange(count), task.format.digit_index(answer_input, samples.digit)]
        if not keep.any():
            raise NotEnoughData(f"None of {count} cases masks digit {samples.digit}: raise size.")
        answer_input = np.where(masked, task.format.vocabulary[MASK], answer_input)[keep]
        problems = problems.take(keep)
    return problems, answer_input, task.feature_table(problems, samples.digit)
