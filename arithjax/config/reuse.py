"""Keeps compiled programs, and the networks and trainers that they come from, for reuse."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from arithjax.config.components import is_shipped

T = TypeVar("T")
# A cache is called as `cache(make, *arguments)`, and calls `make` only if it must.
Cache = Callable[..., Any]

# Each executable takes hundreds of memory maps, and XLA crashes when Linux's 65,530 run out.
_MOST_KEPT = 128
_MOST_KEPT_BY_AN_OWNER = 16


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
    return _kept(make, *arguments) if is_reusable(traces) else anew(make, *arguments)


def anew(make: Callable[..., T], *arguments: Hashable) -> T:
    """Stands in for a cache, and keeps nothing."""
    return make(*arguments)


def own_cache() -> Cache:
    """Returns a cache that is freed with its owner. It is for functions that refer to a run, whose
    weights the process's cache would keep alive."""
    return functools.lru_cache(maxsize=_MOST_KEPT_BY_AN_OWNER)(anew)


_kept: Cache = functools.lru_cache(maxsize=_MOST_KEPT)(anew)
