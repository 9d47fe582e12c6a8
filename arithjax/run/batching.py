"""Applies a function to every seed and any number of problems, in bounded memory."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.config import reuse
from arithjax.ensemble.sharding import Chunks, SeedSharding, Vectorized
from arithjax.errors import InputError
from arithjax.programs import Lowered, is_debugging
from arithjax.run import planning
from arithjax.run.guarding import Guard
from arithjax.run.planning import Plan
from arithjax.training.machine import MachineSettings


@dataclasses.dataclass(frozen=True)
class SeedMapper:
    """Applies functions to one run's seeds.

    Attributes:
      most_problems: the most problems in one call, at this run's sequence length.
      users_programs: the cache of compiled programs for the functions given to `map`.
    """

    seeds: tuple[int, ...]
    guard: Guard
    most_problems: int
    machine: MachineSettings = dataclasses.field(default_factory=MachineSettings)
    users_programs: reuse.Cache = dataclasses.field(default_factory=reuse.own_cache)

    def ask(
        self, query: Callable[..., Any], params: Chunks, batch: Any, shared: tuple[Any, ...] = ()
    ) -> Any:
        """Returns `query(params, seed, batch, *shared)`, as (seed, problem, ...)."""
        seeds = self._sharding.split(np.array(self.seeds, np.int32))
        call = _Call(self.guard.around(query), reuse.shared, (params, seeds), shared)
        return self._by_problem(call, batch)

    def map(
        self, function: Callable[..., Any], params: Chunks, arrays: Any, *, by_problem: bool
    ) -> Any:
        """Returns a user's `function(params, *arrays)`, as (seed, ...)."""
        arrays = jax.tree.map(_to_numpy, arrays)
        _require_axes(arrays, len(self.seeds), by_problem=by_problem)
        cache = self.users_programs if _is_cacheable(function) else reuse.anew
        call = _Call(_UsersFunction(function, self.guard), cache, (params,))
        if by_problem:
            return self._by_problem(call, arrays)
        sharding = self._sharding
        whole = jax.tree.map(lambda x: np.broadcast_to(x, (sharding.size, *x.shape[1:])), arrays)
        plan = self._plan(call, lambda _: _one_seed_shapes(arrays), size=1)
        return sharding.gather(plan.program(params, sharding.split(whole)))

    @functools.cached_property
    def _sharding(self) -> SeedSharding:
        return planning.sharding_for(len(self.seeds))

    def _by_problem(self, call: "_Call", batch: Any) -> Any:
        """`batch` is a tree of arrays (seed, problem, ...), where either length may be 1."""
        count = max(leaf.shape[1] for leaf in jax.tree.leaves(batch))

        def shapes(size: int) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((size, *x.shape[2:]), x.dtype), batch
            )

        size = planning.batch_size_for(count, self.most_problems)
        program, size = self._plan(call, shapes, size, count)
        tuned = None
        if count <= planning.FEW_PROBLEMS and not is_debugging():
            # Choosing between the quick and the optimized executable here keeps a repeated call
            # on a few problems from ever compiling again.
            tuned = call.lower(program, shapes(size)).would_tune(program.sharding.rounds)
        sharding = program.sharding
        results = None
        for start in range(0, count, size):

            def piece(leaf: Any, start: int = start) -> Any:
                rows = np.minimum(np.arange(start, start + size), leaf.shape[1] - 1)
                return np.broadcast_to(leaf[:, rows], (sharding.size, size, *leaf.shape[2:]))

            chunks = sharding.split(jax.tree.map(piece, batch))
            calls_left = (count - start - 1) // size
            answers = program(
                *call.by_seed, chunks, shared=call.shared, tuned=tuned, more=calls_left
            )
            part = sharding.gather(answers)
            if any(leaf.shape[1:2] != (size,) for leaf in jax.tree.leaves(part)):
                raise InputError(
                    "With by_problem, every result must start with the axis of problems."
                )
            if size == count:
                return part
            if results is None:
                results = jax.tree.map(
                    lambda x: np.empty((len(x), count, *x.shape[2:]), x.dtype), part
                )
            for whole, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
                whole[:, start : start + size] = leaf[:, : count - start]
        return results

    def _plan(self, call: "_Call", shapes: Callable[[int], Any], size: int, count: int = 1) -> Plan:
        """Returns a plan for `count` problems, in batches of up to `size`. `shapes(n)` gives the
        shapes of one seed's batch of n problems."""

        def vectorize(sharding: SeedSharding) -> Vectorized:
            return sharding.vectorize(call.function, cache=call.cache)

        def working_bytes(plan: Plan) -> int:
            # JAX's debugging modes run the Python function, and not a compiled program.
            if is_debugging():
                return 0
            lowered = call.lower(plan.program, shapes(plan.problems))
            batches = 1 if count <= planning.FEW_PROBLEMS else math.ceil(count / plan.problems)
            calls = plan.program.sharding.rounds * batches
            return lowered.working_bytes(tuned=lowered.would_tune(calls))

        return planning.within_memory(vectorize, working_bytes, self._sharding, size, self.machine)


@dataclasses.dataclass(frozen=True)
class _Call:
    """A function of one seed, with all of its arguments but the batch.

    Attributes:
      cache: where its program is kept.
      by_seed: the arguments before the batch.
      shared: the arguments after it, which all seeds get alike.
    """

    function: Callable[..., Any]
    cache: reuse.Cache
    by_seed: tuple[Chunks, ...]
    shared: tuple[Any, ...] = ()

    def lower(self, program: Vectorized, batch_shapes: Any) -> Lowered:
        by_seed = [_one_seed_shapes(chunks[0]) for chunks in self.by_seed]
        return program.lower(*by_seed, batch_shapes, shared=self.shared)


@dataclasses.dataclass(frozen=True)
class _UsersFunction:
    """Calls `function` with the arrays that the user gave."""

    function: Callable[..., Any]
    guard: Guard

    def __call__(self, params: Any, arrays: Any) -> Any:
        given = jax.tree.map(_rewrap_keys, arrays, is_leaf=lambda x: isinstance(x, _Keys))
        return self.guard.around(self.function)(params, *given)


def _one_seed_shapes(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), tree)


def _require_axes(arrays: Any, seeds: int, *, by_problem: bool) -> None:
    leaves = jax.tree.leaves(arrays)
    lengths = {"seed": seeds}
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


@functools.partial(jax.tree_util.register_dataclass, data_fields=["bits"], meta_fields=["impl"])
@dataclasses.dataclass(frozen=True)
class _Keys:
    """Holds JAX's random keys as raw data, since NumPy has no dtype for them."""

    bits: Any
    impl: Any


def _to_numpy(x: Any) -> Any:
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return _Keys(np.asarray(jax.random.key_data(x)), jax.random.key_impl(x))
    return as_program_takes(x)


def as_program_takes(x: Any) -> np.ndarray:
    """Returns `x` as a NumPy array, with a 64-bit dtype narrowed to 32 bits as in a program."""
    array = np.asarray(x)
    with backend.pinned():
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _rewrap_keys(x: Any) -> Any:
    return jax.random.wrap_key_data(x.bits, impl=x.impl) if isinstance(x, _Keys) else x


def _is_cacheable(function: Any) -> bool:
    """Whether `function` is a frozen dataclass of hashable fields, and so can key a cache."""
    try:
        hash(function)
    except TypeError:
        return False
    options = getattr(function, "__dataclass_params__", None)
    return dataclasses.is_dataclass(function) and bool(options and options.frozen and options.eq)
