"""The digest of a task's facts, whose text can run to hundreds of megabytes."""

import hashlib
from collections.abc import Iterator
from typing import Any


def digest_of_repr(facts: Any) -> str:
    """Returns the SHA-256 of `repr(facts)`, without holding all of that text at once."""
    digest = hashlib.sha256()
    for piece in _pieces_of_repr(facts):
        digest.update(piece.encode())
    return digest.hexdigest()


def _pieces_of_repr(value: Any) -> Iterator[str]:
    """Tuples are taken apart all the way down, and lists and dicts only into their entries."""
    if type(value) is tuple and len(value) > 1:
        for index, part in enumerate(value):
            yield ", " if index else "("
            yield from _pieces_of_repr(part)
        yield ")"
    elif type(value) is list and value:
        for index, entry in enumerate(value):
            yield f"{', ' if index else '['}{entry!r}"
        yield "]"
    elif type(value) is dict and value:
        for index, (key, entry) in enumerate(value.items()):
            yield f"{', ' if index else '{'}{key!r}: {entry!r}"
        yield "}"
    else:
        yield repr(value)
