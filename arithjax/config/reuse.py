"""The one cache of compiled programs, and of the networks and trainers that they are traced from."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from arithjax.config.components import is_shipped

T = TypeVar("T")

# Each executable takes hundreds of memory maps, and XLA crashes when Linux's 65,530 run out.
_MOST_KEPT = 128


def is_reusable(traced: Iterable[type]) -> bool:
    """Whether equal settings of these classes always give an equal program. A user's class may
    read state of its own."""
    return all(map(is_shipped, traced))


def shared(make: Callable[..., T], *arguments: Hashable, traces: Iterable[type] = ()) -> T:
    """Returns `make(*arguments)`, or what an earlier call with equal arguments returned.

    Args:
      traces: the classes whose methods the result will trace. Unless they are reusable, the result
        is a new one.
    """
    return _kept(make, *arguments) if is_reusable(traces) else make(*arguments)


@functools.lru_cache(maxsize=_MOST_KEPT)
def _kept(make: Callable[..., Any], *arguments: Hashable) -> Any:
    return make(*arguments)
