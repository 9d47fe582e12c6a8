"""Failure modes at one answer digit (addition: Table 1)."""

import functools
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.analysis.subject import Row, Subject, rows
from arithjax.errors import NotEnoughData
from arithjax.objectives.masking import draw_masks
from arithjax.randomness import Purpose, key_for
from arithjax.tasks import Problems
from arithjax.tasks.tokens import MASK

_PROBLEMS = 5000


class Failures(NamedTuple):
    """Which cases failed in each way. The first two are the carry-state failures."""

    missed_carry: NDArray[np.bool_]
    spurious_carry: NDArray[np.bool_]
    other: NDArray[np.bool_]


def classify(predicted: NDArray, true: NDArray, carry_in: NDArray, base: int) -> Failures:
    """A missed carry gives the digit one too low, and a spurious carry one too high."""
    missed = (carry_in == 1) & (predicted == (true - 1) % base)
    spurious = (carry_in == 0) & (predicted == (true + 1) % base)
    return Failures(missed, spurious, (predicted != true) & ~missed & ~spurious)


def measure(subject: Subject, step: int) -> list[Row]:
    run, base = subject.run, subject.task.base
    problems, answer_input, cases = _cases(subject)
    site = subject.last_layer("logits")
    logits = run.activations(problems, site, step, digit=subject.digit, answer_input=answer_input)

    def one_seed(logits: NDArray, training: pd.DataFrame) -> Iterator[Row]:
        predicted = logits[:, :base].argmax(axis=1)
        kinds = classify(predicted, cases.answer_digit.to_numpy(), cases.carry_in.to_numpy(), base)
        failed = np.any(kinds, axis=0)
        yield from rows(
            {"cases": len(failed), "failures": failed.sum(), "failure_rate": failed.mean()}
        )
        yield from rows(
            {f"{kind}_failures": which.sum() for kind, which in kinds._asdict().items()}
        )
        if failed.any():
            shares = {"carry_state": ~kinds.other, **kinds._asdict()}
            yield from rows(
                {f"{kind}_share": which[failed].mean() for kind, which in shares.items()}
            )
        # A resampled run has no one training set.
        if run.config.data.resample == "never":
            seen = np.isin(2 * cases.pair + cases.carry_in, 2 * training.pair + training.carry_in)
            for exposure, chosen in ("seen", seen), ("unseen", ~seen):
                metrics = {
                    "cases_by_exposure": chosen.sum(),
                    "failures_by_exposure": failed[chosen].sum(),
                }
                if chosen.any():
                    metrics["failure_rate_by_exposure"] = failed[chosen].mean()
                yield from rows(metrics, exposure=exposure)

    return subject.each_seed(step, one_seed, logits[site], subject.training(site).features)


@functools.lru_cache(maxsize=1)
def _cases(subject: Subject) -> tuple[Problems, NDArray, pd.DataFrame]:
    """Problems with unconstrained operands, the model's view of their answers, and their features.

    AR is teacher-forced. MDM gets its forward process, and only the cases that mask the digit.
    """
    task, objective, draw = subject.task, subject.run.config.objective, random.Random(0).randrange
    count = subject.options.size or _PROBLEMS
    problems = task.encode([tuple(draw(r.stop) for r in task.operands()) for _ in range(count)])
    answer_input = problems.answer
    if objective.name == "mdm":
        masks = draw_masks(key_for(0, Purpose.HELD_OUT), answer_input.shape, objective.masking)
        masked = np.asarray(masks.masked)
        keep = masked[np.arange(count), task.format.digit_index(answer_input, subject.digit)]
        if not keep.any():
            raise NotEnoughData(f"None of {count} cases masks digit {subject.digit}: raise size.")
        answer_input = np.where(masked, task.format.vocabulary[MASK], answer_input)[keep]
        problems = problems.take(keep)
    return problems, answer_input, task.feature_table(problems, subject.digit)
