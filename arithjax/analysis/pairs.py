"""Clean and corrupted problems for patching."""

import contextlib
import functools
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from arithjax.analysis.features import Contrast
from arithjax.analysis.samples import Samples, shuffled_by_content
from arithjax.errors import InputError, NotEnoughData
from arithjax.tasks import Problems
from arithjax.tasks.base import within
from arithjax.tasks.files import read_problems
from arithjax.tasks.integers.format import Operands
from arithjax.tasks.integers.digits import digits_of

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
    positions = [run.network.layout.position_of(samples.digit, x) for x in (clean, other)]
    is_digit = [x.prompt < run.task.base for x in (clean, other)]
    for unfit, why in (
        ((is_digit[0] != is_digit[1]).any(axis=1), "has operands of other lengths"),
        (positions[0] != positions[1], "has digit {} at different positions in its answers"),
        (
            digit_tokens(samples, clean) == digit_tokens(samples, other),
            "has the same digit {} in its answers",
        ),
    ):
        if unfit.any():
            raise InputError(f"Pair {unfit.argmax() + 1} {why.format(samples.digit)}.")
    pairs = list(zip(*map(run.task.decode, (clean, other)), strict=True))
    chosen = shuffled_by_content(pairs)[: samples.test_problems.size]
    return clean.take(chosen), other.take(chosen)


def contrast_pairs(samples: Samples, asked: str | None) -> tuple[Problems, Problems, bool]:
    """Test problems with the contrast's higher value, and each with one place's digits changed so
    that it has the lower. Where the task's contrast gives none, any change that moves the digit.
    The last value says whether it gave them."""
    pairs = []
    with contextlib.suppress(*[] if asked else [NotEnoughData]):
        own = Samples(samples.of_own_problems.run, samples.digit, _PROBLEMS_FOR_CONTRAST)
        pairs = _search(samples, Contrast(own, asked))
    of_contrast = bool(pairs)
    if not (pairs := pairs or ([] if asked else _search(samples, None))):
        raise NotEnoughData(
            "No change at one place gives a pair. Give your own: problems and corrupted."
        )
    clean, corrupted = zip(*pairs, strict=True)
    return samples.task.encode(clean), samples.task.encode(corrupted), of_contrast


def _search(samples: Samples, contrast: Contrast | None) -> list[tuple[Operands, Operands]]:
    task, digit, generator = samples.task, samples.digit, random.Random(0)

    def facts(operands: Operands) -> tuple[Any, int, bool | None]:
        """What a pair has in common; the answer's digit; and the side of the contrast."""
        answer, features = int(task.answer(*operands)), task._features_of(operands, digit)
        widths = [len(digits_of(abs(x), task.base)) for x in (*operands, answer)]
        # Under teacher forcing, the digits before this one are input too.
        higher, lower = abs(answer) // task.base**digit, abs(answer) % task.base ** (digit - 1)
        before = higher if task.format.answer_highest_first else lower
        shared = (
            task.zero_padded or widths,
            answer < 0,
            before,
            features.get(task.contrast_within or ""),
        )
        side = bool(features.get(contrast.name) == contrast.higher) if contrast else None
        return shared, features["answer_digit"], side

    def changed(number: int, place: int) -> int:
        unit = task.base**place
        return number + (generator.randrange(task.base) - number // unit % task.base) * unit

    def neighbours(operands: Operands) -> Iterator[Operands]:
        for _ in range(_TRIES):
            index = generator.randrange(len(operands))
            width = len(digits_of(operands[index], task.base))
            place = generator.randrange(
                task.format.operand_widths[index] if task.zero_padded else width
            )
            yield *operands[:index], changed(operands[index], place), *operands[index + 1 :]
        # A carry changes without the digit below it only if both operands do: 7 + 5 to 1 + 1.
        for _ in range(_TRIES if len(operands) > 1 and not task.format.answer_highest_first else 0):
            place = generator.randrange(digit)
            yield tuple(changed(number, place) for number in operands)

    candidates, pairs = samples.all_test_problems, list[tuple[Operands, Operands]]()
    size = samples.most(_PAIRS)
    has_digit = task.format.digit_index(candidates.answer, digit) >= 0
    for index, clean in enumerate(task.decode(candidates.take(has_digit))):
        if len(pairs) == size or (index == _TRIES and not pairs):
            break
        shared, value, side = facts(clean)
        if side is False:
            continue
        for other in filter(functools.partial(within, task), neighbours(clean)):
            if (theirs := facts(other))[0] == shared and theirs[1] != value and not theirs[2]:
                pairs.append((clean, other))
                break
    return pairs


def digit_tokens(samples: Samples, problems: Problems) -> np.ndarray:
    index = samples.task.format.digit_index(problems.answer, samples.digit)
    return problems.answer[np.arange(problems.size), index]
