"""Moves problems between two token specs: a task's with and without scratchpads, or a part's and
its mixture's. Tokens are matched by name."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arithjax.tasks.tokens import ANSWER, EOS, MARKS, MASK, PAD, Problems, TokenSpec, Vocabulary

Words = tuple[str, ...]


def words_of(given: Any) -> Words:
    """Text, a sequence of tokens, or one token."""
    if isinstance(given, tuple | list):
        return tuple(map(str, given))
    if isinstance(given, np.ndarray):
        if given.dtype.kind == "U" and given.ndim == 1:
            return tuple(given.tolist())
        given = given.tolist()
    if isinstance(given, str):
        return tuple(given.split())
    return tuple(map(str, given)) if isinstance(given, Iterable) else (str(given),)


def shown(words: Words) -> str:
    text = " ".join(words)
    return repr(text if len(text) <= 80 else f"{text[:80]}...")


def as_rows(rows: Sequence[Words], ids: Mapping[str, int], length: int) -> NDArray[np.int32]:
    """Padded on the right."""
    filled = np.arange(length) < np.fromiter(map(len, rows), int, len(rows))[:, None]
    tokens = np.full(filled.shape, ids.get(PAD, -1), np.int32)
    tokens[filled] = np.fromiter(map(ids.__getitem__, itertools.chain.from_iterable(rows)), int)
    return tokens


def translated(tokens: Any, source: Vocabulary, target: Vocabulary) -> Any:
    """A token that `target` lacks becomes <mask>, which no prompt or answer holds."""
    return tokens.__array_namespace__().asarray(_translation(source, target))[tokens]


@functools.lru_cache(maxsize=64)
def _translation(source: Vocabulary, target: Vocabulary) -> NDArray[np.int32]:
    return np.array([target.ids.get(name, target[MASK]) for name in source.names], np.int32)


def respelled(problems: Problems, source: TokenSpec, target: TokenSpec) -> Problems:
    """For a `target` that has room for them. They may be on the host or a device."""
    xp, token = problems.prompt.__array_namespace__(), target.vocabulary
    prompt, answer = (translated(x, source.vocabulary, token) for x in problems)

    def marks(name: str, count: int = 1) -> Any:
        return xp.full((len(prompt), count), token[name] if count else 0, prompt.dtype)

    if target.scratchpads_end and not source.scratchpads_end:
        at = source.scratchpad_length
        answer = xp.hstack([answer[:, :at], marks(ANSWER), answer[:, at:]])
    if target.answers_end and not source.answers_end:
        answer = xp.hstack([answer, marks(EOS)])
    return Problems(
        xp.hstack([prompt, marks(PAD, target.prompt_length - prompt.shape[1])]),
        xp.hstack([answer, marks(PAD, target.answer_length - answer.shape[1])]),
    )


def plain_answers(answer: NDArray, source: TokenSpec, plain: TokenSpec) -> NDArray[np.int32]:
    """The graded part of `source`'s answers, for a spec with no scratchpad. One that is too long
    for it becomes <mask>."""
    own, rest = np.split(source.graded(answer), [plain.answer_length], axis=-1)
    names = [EOS] if source.answers_end and not plain.answers_end else []
    names += [PAD] * (rest.shape[-1] - len(names))
    fits = (rest == [source.vocabulary[name] for name in names]).all(axis=-1, keepdims=True)
    return np.where(
        fits, translated(own, source.vocabulary, plain.vocabulary), plain.vocabulary[MASK]
    )


def union(specs: Sequence[TokenSpec]) -> TokenSpec:
    """The smallest spec that has room for the problems of all."""

    def names(spec: TokenSpec, tokens: Iterable[int]) -> set[str]:
        return {spec.vocabulary.names[token] for token in tokens}

    prompts = [[names(spec, x) for x in spec.prompt_choices] for spec in specs]
    columns = [set().union(*x) for x in itertools.zip_longest(*prompts, fillvalue={PAD})]
    prompts_vary = any(PAD in column for column in columns)
    scratchpads = {spec.scratchpad_length - spec.scratchpads_end for spec in specs}
    scratchpads_vary = len(scratchpads) > 1 or any(spec.scratchpads_end for spec in specs)
    graded = {spec.graded_length - spec.answers_end for spec in specs}
    answers_vary = len(graded) > 1 or scratchpads_vary or any(spec.answers_end for spec in specs)

    emitted = set().union(*(names(spec, spec.answer_alphabet) for spec in specs))
    emitted |= {EOS, PAD} if answers_vary else set()
    own = dict.fromkeys(x for spec in specs for x in spec.vocabulary.names if x not in MARKS)
    if scratchpads_vary:
        own[ANSWER] = None
        emitted.add(ANSWER)
    token = Vocabulary((*own, *(MARKS if prompts_vary or answers_vary else MARKS[1:])))
    scratchpad_length = max(scratchpads) + scratchpads_vary
    return TokenSpec(
        token,
        tuple(token.sorted(column) for column in columns),
        token.sorted(emitted),
        scratchpad_length + max(graded) + answers_vary,
        # Parts that read their padding go on doing so if they can, so that grafts stay as they are.
        hides_padding=len(set(map(len, prompts))) > 1 or any(x.hides_padding for x in specs),
        scratchpad_length=scratchpad_length,
    )


def widened(plain: TokenSpec, words: Iterable[str], scratchpad: int, varies: bool) -> TokenSpec:
    """With a scratchpad of `words`. The task's own tokens keep their ids."""
    words = [*words, ANSWER, EOS, PAD] if varies else list(words)
    own = dict.fromkeys(x for x in (*plain.vocabulary.names, *words) if x not in MARKS)
    token = Vocabulary((*own, *(x for x in MARKS if x in (*plain.vocabulary.names, *words))))

    def moved(tokens: Iterable[int]) -> list[str]:
        return [plain.vocabulary.names[x] for x in tokens]

    return dataclasses.replace(
        plain,
        vocabulary=token,
        prompt_choices=tuple(token.sorted(moved(x)) for x in plain.prompt_choices),
        answer_alphabet=token.sorted([*moved(plain.answer_alphabet), *words]),
        answer_length=scratchpad
        + varies
        + plain.answer_length
        + (varies and not plain.answers_end),
        scratchpad_length=scratchpad + varies,
    )
