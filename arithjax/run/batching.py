"""Applies a query to every seed and any number of problems, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.ensemble.sharding import Chunks, SeedSharding

# Two sizes, so that a few problems answer at once and little is ever compiled.
_SMALL_BATCH, _LARGE_BATCH = 32, 512
_MOST_AT_ONCE = 32


def map_seeds(
    query: Callable[..., Any],
    params: Chunks,
    seeds: tuple[int, ...],
    batch: Any,
    shared: tuple[Any, ...] = (),
) -> Any:
    """`query`'s results, (seed, problem, ...). `batch` is a tree with a `prompt`, whose arrays have
    those axes too, or length 1. The query gets `shared` after it."""
    count = batch.prompt.shape[1]
    size = _SMALL_BATCH if count <= _LARGE_BATCH // 2 else _LARGE_BATCH
    sharding, compiled = sharding_for(len(seeds)), _compile(query, len(seeds))
    own = params, sharding.spread(np.array(seeds, np.int32))

    results = None
    for start in range(0, count, size):

        def piece(leaf: Any, start: int = start) -> Any:
            rows = np.minimum(np.arange(start, start + size), leaf.shape[1] - 1)
            return np.broadcast_to(leaf[:, rows], (len(seeds), size, *leaf.shape[2:]))

        chunks = sharding.spread(jax.tree.map(piece, batch))
        more = (count - start - 1) // size
        part = sharding.gather(compiled(*own, chunks, shared=shared, more=more))
        if results is None:
            results = jax.tree.map(lambda x: np.empty((len(x), count, *x.shape[2:]), x.dtype), part)
        for whole, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[:, start : start + size] = leaf[:, : count - start]
    return results


def sharding_for(seeds: int) -> SeedSharding:
    at_once = 1 if backend.on_cpu() else _MOST_AT_ONCE
    return SeedSharding.over(seeds, jax.local_devices(), most_held=seeds, most_at_once=at_once)


@functools.lru_cache(maxsize=64)
def _compile(query: Callable[..., Any], seeds: int) -> Callable[..., Any]:
    return sharding_for(seeds).vectorize(query)
