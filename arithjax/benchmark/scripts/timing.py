"""Times a call that is made again and again. Both sides' scripts use it."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def repeated(call: Callable[[], T], times: int) -> tuple[list[float], T]:
    """Each call's seconds, and the last call's result."""
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return seconds, result
