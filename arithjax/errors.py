"""Errors whose message is meant for the user: the command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class ArithjaxError(Exception):
    """A request that arithjax refuses or cannot carry out.

    Example:
      >>> try:
      ...     arithjax.train("c2:ar,mdm")
      ... except arithjax.ArithjaxError as error:
      ...     print(error)
      Name one variant, not ar and mdm.
    """


class InputError(ArithjaxError, ValueError):
    """A setting, problem or name that is not allowed."""


class NotStored(InputError):
    """Something that a run's own weights have, asked of weights that stand in for them."""


class StorageError(ArithjaxError):
    """A run directory that cannot be read or written."""


class NotEnoughData(ArithjaxError):
    """An analysis that has too little to work with: too few problems, or no such activation."""


class Interrupted(KeyboardInterrupt):
    """Training was saved and stopped because of a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown(kind: str, name: object, allowed: Iterable[str]) -> InputError:
    """The error for a name that is not in `allowed`, with the nearest one suggested."""
    names = list(allowed)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Allowed: {', '.join(names) or 'none'}.")
