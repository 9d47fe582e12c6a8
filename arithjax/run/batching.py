"""Applies a function to every seed and any number of problems, in bounded memory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.ensemble.sharding import Chunks, SeedSharding, Vectorized
from arithjax.errors import InputError

# Two sizes, so that a few problems answer at once and little is ever compiled.
_SMALL_BATCH, _LARGE_BATCH = 32, 512
_MOST_AT_ONCE = 32


def sharding_for(seeds: int) -> SeedSharding:
    at_once = 1 if backend.on_cpu() else _MOST_AT_ONCE
    return SeedSharding.over(seeds, jax.local_devices(), most_held=seeds, most_at_once=at_once)


def ask(
    query: Callable[..., Any],
    params: Chunks,
    seeds: tuple[int, ...],
    batch: Any,
    shared: tuple[Any, ...] = (),
) -> Any:
    """`query(params, seed, batch, *shared)`, as (seed, problem, ...)."""
    compiled = _compile(query, len(seeds))
    own = params, compiled.sharding.spread(np.array(seeds, np.int32))
    return _by_problem(functools.partial(compiled, *own, shared=shared), compiled.sharding, batch)


class SeedMapper:
    """Applies users' functions to one run's seeds, each as `guarded` gives it."""

    def __init__(self, seeds: int, guarded: Callable[..., Any]) -> None:
        self._sharding, self._guarded = sharding_for(seeds), guarded
        self._kept = functools.lru_cache(maxsize=16)(self._vectorize)

    def __call__(
        self, function: Callable[..., Any], params: Chunks, arrays: Any, *, by_problem: bool
    ) -> Any:
        sharding, arrays = self._sharding, jax.tree.map(_on_host, arrays)
        leaves = jax.tree.leaves(arrays)
        lengths = {"seed": sharding.size}
        if by_problem:
            lengths["problem"] = max((x.shape[1] for x in leaves if x.ndim > 1), default=0)
            if not lengths["problem"]:
                raise InputError("by_problem needs an array of shape (seed, problem, ...).")
        for leaf in leaves:
            fitting = (n in (1, m) for n, m in zip(leaf.shape, lengths.values(), strict=False))
            if leaf.ndim < len(lengths) or not all(fitting):
                axes = ", ".join(f"{name} ({length})" for name, length in lengths.items())
                raise InputError(
                    f"An array has shape {leaf.shape}, and must start with the axes {axes}. For "
                    "one that all seeds share, give array[None]."
                )
        compiled = (self._kept if _is_value(function) else self._vectorize)(function)
        if by_problem:
            return _by_problem(functools.partial(compiled, params), sharding, arrays)
        whole = jax.tree.map(lambda x: np.broadcast_to(x, (sharding.size, *x.shape[1:])), arrays)
        return sharding.gather(compiled(params, sharding.spread(whole)))

    def _vectorize(self, function: Callable[..., Any]) -> Vectorized:
        def mapped(params: Any, arrays: Any) -> Any:
            given = jax.tree.map(_on_device, arrays, is_leaf=lambda x: isinstance(x, _Keys))
            return self._guarded(function)(params, *given)

        return self._sharding.vectorize(mapped)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["bits"], meta_fields=["impl"])
@dataclasses.dataclass(frozen=True)
class _Keys:
    """Random keys, which NumPy cannot hold."""

    bits: Any
    impl: Any


def _on_host(x: Any) -> Any:
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return _Keys(np.asarray(jax.random.key_data(x)), jax.random.key_impl(x))
    return np.asarray(x)


def _on_device(x: Any) -> Any:
    return jax.random.wrap_key_data(x.bits, impl=x.impl) if isinstance(x, _Keys) else x


def _is_value(function: Any) -> bool:
    """Whether it is a frozen dataclass of hashable fields."""
    try:
        hash(function)
    except TypeError:
        return False
    facts = getattr(function, "__dataclass_params__", None)
    return dataclasses.is_dataclass(function) and bool(facts and facts.frozen and facts.eq)


def _by_problem(call: Callable[..., Chunks], sharding: SeedSharding, batch: Any) -> Any:
    """`batch` is a tree of arrays (seed, problem, ...), where either length may be 1."""
    count = max(leaf.shape[1] for leaf in jax.tree.leaves(batch))
    size, results = _SMALL_BATCH if count <= _LARGE_BATCH // 2 else _LARGE_BATCH, None
    for start in range(0, count, size):

        def piece(leaf: Any, start: int = start) -> Any:
            rows = np.minimum(np.arange(start, start + size), leaf.shape[1] - 1)
            return np.broadcast_to(leaf[:, rows], (sharding.size, size, *leaf.shape[2:]))

        chunks = sharding.spread(jax.tree.map(piece, batch))
        part = sharding.gather(call(chunks, more=(count - start - 1) // size))
        if any(leaf.shape[1:2] != (size,) for leaf in jax.tree.leaves(part)):
            raise InputError("With by_problem, every result must start with the axis of problems.")
        if results is None:
            results = jax.tree.map(lambda x: np.empty((len(x), count, *x.shape[2:]), x.dtype), part)
        for whole, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[:, start : start + size] = leaf[:, : count - start]
    return results


@functools.lru_cache(maxsize=64)
def _compile(query: Callable[..., Any], seeds: int) -> Vectorized:
    return sharding_for(seeds).vectorize(query)
