"""Clean and corrupted problems for patching."""

import contextlib
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from arithjax.analysis.features import Contrast
from arithjax.analysis.samples import Samples
from arithjax.errors import InputError, NotEnoughData
from arithjax.tasks import Problems
from arithjax.tasks.files import read_problems
from arithjax.tasks.format import Operands
from arithjax.tasks.tokens import digits_of

_PAIRS, _PROBLEMS_FOR_CONTRAST = 100, 1000
# Changes tried on one problem, and problems tried for a first pair.
_TRIES = 200


def given_pairs(samples: Samples, corrupted: Any) -> tuple[Problems, Problems]:
    run, clean = samples.run, samples.run.held_out
    if not run._given:
        raise InputError("corrupted needs the clean problems too, as `problems`.")
    listed = read_problems(corrupted) if isinstance(corrupted, str | os.PathLike) else corrupted
    other = run._tokens(listed).take(0)
    if other.size != clean.size:
        raise InputError(f"There are {clean.size:,} clean problems and {other.size:,} corrupted.")
    positions = [run._network.layout.position_of(samples.digit, x) for x in (clean, other)]
    for unfit, why in (
        (positions[0] != positions[1], "has digit {} at different positions"),
        (digit_tokens(samples, clean) == digit_tokens(samples, other), "has the same digit {}"),
    ):
        if unfit.any():
            raise InputError(
                f"Pair {unfit.argmax() + 1} {why.format(samples.digit)} in its answers."
            )
    count = slice(samples.test_problems.size)
    return clean.take(count), other.take(count)


def contrast_pairs(
    samples: Samples, asked: str | None, size: int | None
) -> tuple[Problems, Problems]:
    """Test problems with the contrast's higher value, and each with one operand digit changed so
    that it has the lower. Where the task's contrast gives none, any change that moves the digit."""
    pairs = []
    with contextlib.suppress(*[] if asked else [NotEnoughData]):
        own = Samples(samples.of_own_problems.run, samples.digit, _PROBLEMS_FOR_CONTRAST)
        pairs = _search(samples, Contrast(own, asked), size or _PAIRS)
    if not (pairs := pairs or ([] if asked else _search(samples, None, size or _PAIRS))):
        raise NotEnoughData(
            "No change of one operand digit gives a pair. Give your own: problems and corrupted."
        )
    clean, corrupted = zip(*pairs, strict=True)
    return samples.task.encode(clean), samples.task.encode(corrupted)


def _search(
    samples: Samples, contrast: Contrast | None, size: int
) -> list[tuple[Operands, Operands]]:
    task, digit, generator = samples.task, samples.digit, random.Random(0)

    def facts(operands: Operands) -> tuple[Any, int, bool | None]:
        """What a pair has in common; the answer's digit; and the side of the contrast."""
        answer, features = int(task.answer(*operands)), task._features_of(operands, digit)
        widths = [len(digits_of(abs(x), task.base)) for x in (*operands, answer)]
        # Under teacher forcing, the digits before this one are input too.
        before = abs(answer) // task.base**digit if task.format.answer_highest_first else 0
        shared = (
            task.zero_padded or widths,
            answer < 0,
            before,
            features.get(task.contrast_within or ""),
        )
        side = bool(features.get(contrast.name) == contrast.higher) if contrast else None
        return shared, features["answer_digit"], side

    def neighbours(operands: Operands) -> Iterator[Operands]:
        for _ in range(_TRIES):
            index = generator.randrange(len(operands))
            unit = task.base ** generator.randrange(task.format.operand_widths[index])
            change = generator.randrange(task.base) - operands[index] // unit % task.base
            if (number := operands[index] + change * unit) in task.operands()[index]:
                yield *operands[:index], number, *operands[index + 1 :]

    candidates, pairs = samples.run.held_out, list[tuple[Operands, Operands]]()
    has_digit = task.format.digit_index(candidates.answer, digit) >= 0
    for index, clean in enumerate(task.decode(candidates.take(has_digit))):
        if len(pairs) == size or (index == _TRIES and not pairs):
            break
        shared, value, side = facts(clean)
        if side is False:
            continue
        for other in neighbours(clean):
            if (theirs := facts(other))[0] == shared and theirs[1] != value and not theirs[2]:
                pairs.append((clean, other))
                break
    return pairs


def digit_tokens(samples: Samples, problems: Problems) -> np.ndarray:
    index = samples.task.format.digit_index(problems.answer, samples.digit)
    return problems.answer[np.arange(problems.size), index]
