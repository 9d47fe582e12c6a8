"""Pairs of problems for interchange interventions, and the answers that a swap should give."""

import collections
import random
from typing import Any, NamedTuple

import numpy as np

from arithjax.errors import InputError, NotEnoughData
from arithjax.tasks import Problems
from arithjax.toolkit import Samples, shuffled_by_content

_PROBLEMS, _FEWEST_PAIRS, _TRIES = 2000, 10, 20


class Swaps(NamedTuple):
    """`base` takes the variable's value from `source`. The other arrays are (pair, some).

    Attributes:
      at, source_at: the positions of the site that are written, and those that they are read from.
      predicts: the positions whose logits are scored, unless they are `at`.
      target: the tokens that the swap should give there, where `counted`.
    """

    base: Any
    source: Any
    at: Any
    source_at: Any
    predicts: Any
    target: Any
    counted: Any


def swaps_of(samples: Samples, site: str, position: int | None) -> tuple[Swaps, Swaps]:
    """Those to search on, and those to score. They share no problem."""
    problems = samples.all_test_problems
    usable = (samples.slots(problems) >= 0) & samples.scored(problems).all(axis=0)
    distinct = list(dict.fromkeys(samples.task.decode(problems.take(usable))))
    chosen = [distinct[x] for x in shuffled_by_content(distinct)[: samples.most(_PROBLEMS)]]
    searched, scored = (_swaps(samples, chosen[half::2], site, position) for half in (0, 1))
    return searched, scored


def _swaps(samples: Samples, problems: list[Any], site: str, position: int | None) -> Swaps:
    run, keyword = samples.run, samples.place.keyword
    is_whole = samples.subject.variable in samples.test_features
    is_at_place = position is None and not is_whole and bool(samples.at(site))
    base, source, answers = _pairs(samples, problems, is_whole=is_whole, alike=not is_at_place)
    spec, length = run.task.token_spec, run.activation_shapes[site][0]
    if is_whole:
        # Both read the answer that the swap should give, as decoding it would have them do.
        base, source = (x._replace(answer=answers) for x in (base, source))
        first = run.position(base, slot=0) - spec.graded_start(answers)
        slots = np.arange(spec.answer_length)
        predicts, target = first[:, None] + slots, answers
        counted = ~spec.vocabulary.is_padding(answers) & (
            slots >= spec.graded_start(answers)[:, None]
        )
    else:
        predicts = run.position(base, **keyword)[:, None]
        target = samples.answer_tokens(base._replace(answer=answers))[:, None]
        counted = np.ones_like(target, bool)
    if is_at_place:
        where = predicts, run.position(source, **keyword)[:, None], None
    else:
        if position is not None and position >= length:
            raise InputError(f"position must be below {length}, for {site}.")
        at = np.tile(np.arange(length) if position is None else position, (base.size, 1))
        where = at, at, predicts
    return Swaps(samples.as_shown(base), samples.as_shown(source), *where, target, counted)


def _pairs(
    samples: Samples, problems: list[Any], *, is_whole: bool, alike: bool
) -> tuple[Problems, Problems, np.ndarray]:
    """For each problem, another whose value would change what is scored, and that answer. With
    `alike`, their prompts are as long."""
    task, place, variable = samples.task, samples.place, str(samples.subject.variable)
    generator, found = random.Random(0), []
    tokens = task.encode(problems) if problems else samples.test_problems.take(slice(0))
    features, peers = [task.features_at(x, place) for x in problems], collections.defaultdict(list)
    if features and variable not in features[0]:
        raise NotEnoughData(f"The task's variable, {variable!r}, is no feature at {place}.")
    padding = task.token_spec.vocabulary.is_padding(tokens.prompt) & alike
    for row, pads in enumerate(padding):
        peers[pads.tobytes()].append(row)

    def scored(row: int, answer: np.ndarray) -> Any:
        one = Problems(tokens.prompt[row, None], answer[None])
        if is_whole:
            return task.token_spec.graded(one.answer).tolist()
        return samples.answer_tokens(one)[0] if samples.slots(one)[0] >= 0 else None

    for row, problem in enumerate(problems):
        others = generator.choices(peers[padding[row].tobytes()], k=_TRIES)
        if (value := features[row].get(variable)) is None:
            continue
        own = task.tokens_if(value, problem, place)
        if own is None or (own != tokens.answer[row]).any():
            raise InputError(
                f"With its own {variable}, answer_if() must give the answer to "
                f"{task.problem_text(problem)}, and does not."
            )
        for other in (x for x in others if features[x].get(variable, value) != value):
            answer = task.tokens_if(features[other][variable], problem, place)
            if answer is not None and scored(row, answer) not in (
                None,
                scored(row, tokens.answer[row]),
            ):
                found.append((row, other, answer))
                break
    if len(found) < _FEWEST_PAIRS:
        raise NotEnoughData(
            f"Only {len(found)} pair(s) of problems differ in {variable} so that {place} changes. "
            "Give more problems, or another digit or slot."
        )
    rows, others, answers = map(list, zip(*found, strict=True))
    return tokens.take(rows), tokens.take(others), np.stack(answers)
