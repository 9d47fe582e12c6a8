"""Tokens before the answer, which are trained on and decoded, and not graded."""

from collections.abc import Sequence

import numpy as np

from arithjax.errors import InputError
from arithjax.tasks import spelling
from arithjax.tasks.spelling import Words
from arithjax.tasks.tokens import (
    ANSWER,
    EOS,
    MAX_LENGTH,
    MAX_VOCABULARY,
    RESERVED,
    Problems,
    TokenSpec,
)


class Scratchpads:
    """Room for scratchpads like the `measured` ones, in a task whose spec is otherwise `plain`."""

    def __init__(self, task: str, plain: TokenSpec, measured: Sequence[Words]) -> None:
        words, lengths = set().union(*measured), set(map(len, measured))
        self._task, self._plain, self._words = task, plain, words
        self._longest, self._varies = max(lengths), len(lengths) > 1
        if not 0 < self._longest <= MAX_LENGTH or len(words) > MAX_VOCABULARY:
            raise InputError(
                f"Scratchpads must have 1 to {MAX_LENGTH:,} tokens, of up to {MAX_VOCABULARY:,} "
                f"kinds. Those of {task} have up to {self._longest:,}, of {len(words):,}."
            )
        for word in words.intersection(RESERVED):
            raise InputError(f"{task}.scratchpad() has {word}, which arithjax uses.")
        if plain.pads_per_unused_slot or (self._varies and not plain.has_marks):
            kind = "no scratchpad" if plain.pads_per_unused_slot else "scratchpads of one length"
            raise InputError(f"The way in which {task} spells its problems allows {kind}.")
        self.spec = spelling.widened(plain, sorted(words), self._longest, self._varies)

    def holds(self, scratchpad: Words) -> bool:
        fits = len(scratchpad) <= self._longest and self._varies
        return (fits or len(scratchpad) == self._longest) and self._words.issuperset(scratchpad)

    def joined(self, plain: Problems, scratchpads: Sequence[Words]) -> Problems:
        """Each answer after its scratchpad."""
        spec, token = self.spec, self.spec.vocabulary
        for scratchpad in (x for x in scratchpads if not self.holds(x)):
            raise InputError(
                f"The scratchpad {spelling.shown(scratchpad)} does not fit this model: those of "
                f"{self._task} have {'up to' if self._varies else 'exactly'} {self._longest:,} of "
                f"the tokens {spelling.shown(tuple(sorted(self._words)))}."
            )
        prompt, graded = (spelling.translated(x, self._plain.vocabulary, token) for x in plain)
        if spec.answers_end and not self._plain.answers_end:
            graded = np.pad(graded, ((0, 0), (0, 1)), constant_values=token[EOS])
        before = [(*x, ANSWER) for x in scratchpads] if self._varies else scratchpads
        answer = spelling.as_rows(before, token.ids, spec.answer_length)
        slots = spec.graded_start(answer)[:, None] + np.arange(spec.graded_length)
        np.put_along_axis(answer, slots, graded, axis=1)
        return Problems(prompt, answer)
