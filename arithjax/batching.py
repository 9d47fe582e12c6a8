"""Applies a query to every seed and any number of problems, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.inference import Batch
from arithjax.models.layers import Params
from arithjax.training.ensemble import Ensemble

# Two sizes, so that a few problems answer at once and little is ever compiled.
_SMALL_BATCH, _LARGE_BATCH = 32, 512
_MOST_AT_ONCE = 32


def map_seeds(
    query: Callable[..., Any], params: Params, seeds: tuple[int, ...], batch: Batch
) -> Any:
    """`query`'s results, (seed, problem, ...). `batch` has those axes too, or length 1."""
    count = batch.prompt.shape[1]
    size = _SMALL_BATCH if count <= 4 * _SMALL_BATCH else _LARGE_BATCH
    ensemble, compiled = _compile(query, len(seeds))
    own = ensemble.spread(params), ensemble.spread(np.array(seeds, np.int32))

    results = None
    for index, start in enumerate(range(0, count, size)):

        def piece(leaf: Any, start: int = start) -> Any:
            rows = np.minimum(np.arange(start, start + size), leaf.shape[1] - 1)
            return np.broadcast_to(leaf[:, rows], (len(seeds), size, *leaf.shape[2:]))

        chunks = ensemble.spread(jax.tree.map(piece, batch))
        part = ensemble.gather(compiled(*own, chunks, shared=(np.int32(index),)))
        if results is None:
            results = jax.tree.map(lambda x: np.empty((len(x), count, *x.shape[2:]), x.dtype), part)
        for whole, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[:, start : start + size] = leaf[:, : count - start]
    return results


@functools.lru_cache(maxsize=64)
def _compile(query: Callable[..., Any], seeds: int) -> tuple[Ensemble, Callable[..., Any]]:
    at_once = 1 if backend.on_cpu() else _MOST_AT_ONCE
    ensemble = Ensemble.over(seeds, jax.local_devices(), most_held=seeds, most_at_once=at_once)
    return ensemble, ensemble.vectorize(query)
