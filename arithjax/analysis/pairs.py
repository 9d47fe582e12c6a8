"""Clean and corrupted problems for patching activations and edges."""

import contextlib
import os
import random
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from arithjax import read_problems
from arithjax.errors import InputError, NotEnoughData
from arithjax.tasks import Problems
from arithjax.toolkit import Contrast, Samples, shuffled_by_content

# A logit difference that is too small to divide by.
LEAST_DIFFERENCE = 1e-4

_PAIRS, _PROBLEMS_FOR_CONTRAST = 100, 1000
# Problems tried for a first pair.
_TRIES = 200


class Pairs(NamedTuple):
    """The corrupted problems, the clean ones, and where their answers' two tokens are predicted."""

    corrupted: Problems
    clean: Problems
    position: Any
    tokens: Any

    def difference(self, logits: Float[Array, "pair position vocab"]) -> Float[Array, " pair"]:
        """The clean token's logit, less the corrupted one's."""
        right, wrong = logits[
            np.arange(len(logits))[:, None], self.position[:, None], self.tokens
        ].T
        return right - wrong


def pairs_of(
    samples: Samples, corrupted: Any, contrast: str | None
) -> tuple[Problems, Pairs, dict[str, int]]:
    """The clean problems; the pairs, with a seed axis of length 1; and their counts, as metrics."""
    if corrupted is None:
        clean, other, of_contrast = samples.once(contrast_pairs, contrast)
        counts = {"pairs": clean.size, "contrast_pairs": clean.size if of_contrast else 0}
    else:
        clean, other = given_pairs(samples, corrupted)
        counts = {"pairs": clean.size}
    tokens = np.stack([samples.answer_tokens(x) for x in (clean, other)], axis=1)
    position = samples.run.position(clean, **samples.place.keyword)
    pairs = Pairs(samples.as_shown(other), samples.as_shown(clean), position, tokens)
    return clean, jax.tree.map(lambda x: x[None], pairs), counts


def given_pairs(samples: Samples, corrupted: Any) -> tuple[Problems, Problems]:
    run, task, clean, place = samples.run, samples.task, samples.given, samples.place
    if samples.part is not None:
        raise InputError("Give your own pairs or a part, not both.")
    if not clean:
        raise InputError("corrupted needs the clean problems too, as `problems`.")
    listed = read_problems(corrupted) if isinstance(corrupted, str | os.PathLike) else corrupted
    other = run.with_held_out(listed).held_out
    if other.size != clean.size:
        raise InputError(f"There are {clean.size:,} clean problems and {other.size:,} corrupted.")

    def facts(problems: Problems) -> Any:
        padding = task.token_spec.vocabulary.is_padding(problems.prompt).tolist()
        lengths = zip(task.token_roles(problems)[0], padding, strict=True)
        positions = run.position(problems, **place.keyword)
        return zip(lengths, positions, samples.answer_tokens(problems), strict=True)

    for number, (one, two) in enumerate(zip(facts(clean), facts(other), strict=True), 1):
        if one[0] != two[0]:
            raise InputError(f"Pair {number} has prompts or operands of other lengths.")
        if one[1] != two[1]:
            raise InputError(f"Pair {number} has {place} at different positions in its answers.")
        if one[2] == two[2]:
            raise InputError(f"Pair {number} has the same {place} in its answers.")
    pairs = list(zip(*map(task.decode, (clean, other)), strict=True))
    chosen = shuffled_by_content(pairs)[: samples.test_problems.size]
    return clean.take(chosen), other.take(chosen)


def contrast_pairs(samples: Samples, asked: str | None) -> tuple[Problems, Problems, bool]:
    """Test problems with the contrast's higher value, and each changed a little so that it has the
    lower. Where the task's contrast gives none, any change that moves the answer's token. The last
    value says whether it gave them."""
    pairs = []
    with contextlib.suppress(*[] if asked else [NotEnoughData]):
        own = Samples(
            samples.run, part=samples.part, size=_PROBLEMS_FOR_CONTRAST, **samples.place.keyword
        )
        pairs = _search(samples, Contrast(own, asked))
    of_contrast = bool(pairs)
    if not (pairs := pairs or ([] if asked else _search(samples, None))):
        raise NotEnoughData(
            "No change at one place gives a pair. Give your own: problems and corrupted."
        )
    clean, corrupted = zip(*pairs, strict=True)
    return samples.task.encode(clean), samples.task.encode(corrupted), of_contrast


def _search(samples: Samples, contrast: Contrast | None) -> list[tuple[Any, Any]]:
    task, place, generator = samples.task, samples.place, random.Random(0)

    def facts(problem: Any) -> tuple[Any, bool | None]:
        """What a pair must have in common, and its side of the contrast."""
        features = task.features_at(problem, place)
        side = bool(features.get(contrast.name) == contrast.higher) if contrast else None
        group = [features.get(samples.subject.contrast_within or "")]
        if task.token_spec.scratchpads_end:
            group.append(samples.slots(task.encode([problem]))[0])
        return group, side

    candidates, pairs = samples.all_test_problems, list[tuple[Any, Any]]()
    for index, clean in enumerate(task.decode(candidates.take(samples.slots(candidates) >= 0))):
        if len(pairs) == samples.most(_PAIRS) or (index == _TRIES and not pairs):
            break
        group, side = facts(clean)
        for other in () if side is False else task.counterfactuals(clean, place, generator):
            if task.can_spell(other) and (theirs := facts(other))[0] == group and not theirs[1]:
                pairs.append((clean, other))
                break
    return pairs
