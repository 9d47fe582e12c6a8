"""Keeps the processes of a multi-host job in step. In one process these do nothing special."""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from arithjax.errors import ArithjaxError


def is_leader() -> bool:
    return jax.process_index() == 0


def largest(*values: float) -> list[float]:
    """Each value's maximum over the processes, so that all decide alike."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(axis=0).tolist()


def on_leader(action: Callable[[], object]) -> None:
    """Acts in the first process alone. The others wait for it, and fail if it fails."""
    failure = None
    try:
        if is_leader():
            action()
    except ArithjaxError as error:
        failure = error
    if largest(failure is not None)[0]:
        raise failure or ArithjaxError("Process 0 stopped; its message says why.")
