"""Gives equal tokens one string between them, since a task keeps tens of millions of tokens."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from arithjax.tasks.spelling import Words, words_of

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Interner:
    """Reads what a user's `sample` or `answer` gives, as the vocabulary's own strings."""

    def __init__(self, names: Iterable[str]) -> None:
        self._strings = {name: name for name in names}
        self._numpy_strings = {name: np.str_(name) for name in self._strings}
        self._integers = {int(name): name for name in self._strings if _INTEGER.fullmatch(name)}

    def words(self, given: Any) -> Words | None:
        """Returns the tokens of `given`, or None if one of them is not in the vocabulary."""
        if isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "iu":
            return _looked_up(given.tolist(), self._integers)
        if type(given) not in (tuple, list):
            return _looked_up(words_of(given), self._strings)
        types = set(map(type, given))
        if types == {str}:
            return _looked_up(given, self._strings)
        if type(given) is tuple:
            # A task's digest holds the repr of a tuple's strings, so they must keep their type.
            if types == {np.str_}:
                return _looked_up(given, self._numpy_strings)
            if self._strings.keys() >= set(given):
                return given
        return _looked_up(words_of(given), self._strings)


def _looked_up(tokens: Iterable[Any], table: Mapping[Any, str]) -> Words | None:
    try:
        return tuple([table[token] for token in tokens])
    except KeyError:
        return None
