"""Runs a function of one seed on all seeds. A *member* is one seed of one run."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from arithjax import backend
from arithjax.config.reuse import Cache, anew
from arithjax.programs import Lowered, Program, is_debugging

# One tree for each group of members that one call of a program takes.
Chunks = list[Any]

_AXIS = "seed"


@dataclass(frozen=True)
class SeedSharding:
    """`size` members spread over `devices`, padded with copies where the counts do not divide.

    Attributes:
      per_device: how many members a device takes in one call. If that leaves some over, they
        follow in further calls, and wait in host memory meanwhile.
      at_once: how many of a device's members are vmapped together; the rest follow in a loop.
      threads: on a CPU, how many calls run side by side.
    """

    size: int
    devices: tuple[jax.Device, ...]
    per_device: int
    at_once: int
    threads: int = 1

    @classmethod
    def over(
        cls, size: int, devices: Sequence[jax.Device], *, most_held: int, most_at_once: int
    ) -> "SeedSharding":
        # Every process must own a share of the program, even if that share is padding.
        if len({device.process_index for device in devices}) == 1:
            devices = devices[:size]
        per_device = _even_share(-(-size // len(devices)), most_held)
        at_once = _even_share(per_device, most_at_once)
        return cls(size, tuple(devices), -(-per_device // at_once) * at_once, at_once)

    @classmethod
    def on_cores(cls, size: int, cores: int, *, most_at_once: int = 1) -> "SeedSharding":
        """Returns a sharding in which each core of a CPU takes its members in turn. Its program
        is the same for any number of members."""
        at_once = _even_share(math.ceil(size / cores), most_at_once)
        threads = min(cores, math.ceil(size / at_once))
        return cls(size, (jax.local_devices()[0],), at_once, at_once, threads)

    def narrowed(self, factor: float) -> "SeedSharding":
        """Returns a sharding of the same chunks that works on `factor` times fewer members at a
        time, or on one."""
        if self.threads > 1:
            return dataclasses.replace(self, threads=max(int(self.threads / factor), 1))
        return self.with_at_once(max(int(self.at_once / factor), 1))

    def with_at_once(self, most: int) -> "SeedSharding":
        """Returns a sharding of the same chunks that vmaps at most `most` members together."""
        return dataclasses.replace(self, at_once=_even_share(self.per_device, most))

    @property
    def chunk_size(self) -> int:
        return self.per_device * len(self.devices)

    @property
    def hardware(self) -> str:
        """Describes the devices or cores in use, as in "2 x cpu"."""
        return f"{len(self.devices) * self.threads} x {self.devices[0].device_kind}"

    @property
    def rounds(self) -> int:
        """How many calls, one after another, it takes to reach every member."""
        return math.ceil(self.size / (self.chunk_size * self.threads))

    def split(self, tree: Any) -> Chunks:
        """Cuts `tree`, whose leaves have the member axis first, into chunks on the host."""
        chunks = []
        for start in range(0, self.size, self.chunk_size):
            index = np.minimum(np.arange(start, start + self.chunk_size), self.size - 1)
            chunks.append(jax.tree.map(lambda leaf, index=index: leaf[index], tree))
        return chunks

    def spread(self, tree: Any) -> Chunks:
        """Splits a tree that many calls will read, and puts it on the devices if all of it can
        stay there."""
        chunks = self.split(tree)
        return self.to_devices(chunks) if self.holds_all else chunks

    def gather(self, chunks: Chunks) -> Any:
        """The inverse of `spread`: NumPy arrays, the same in every process."""
        parts = map(self.to_host, chunks)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: self.size], *parts)

    @property
    def holds_all(self) -> bool:
        """Whether every chunk stays on the devices between calls."""
        return self.size <= self.chunk_size or self._is_one_cpu

    def program(self, function: Callable[..., Any]) -> Callable[[Any, Any, Any], Any]:
        """Turns `function(first, *rest, *shared)` of one member into a function of a chunk, which
        takes `(first, rest, shared)`. `first` stands apart so that it can be donated."""

        def on_one_device(own: Any, shared: Any) -> Any:
            # A vmap over one member would still turn each matmul into a slower, batched one.
            batch_size = self.at_once if self.at_once > 1 else None
            if self.per_device > 1:
                return jax.lax.map(lambda one: function(*one, *shared), own, batch_size=batch_size)
            only = jax.tree.map(lambda x: x[0], own)
            return jax.tree.map(lambda x: jnp.asarray(x)[None], function(*only, *shared))

        def on_chunk(first: Any, rest: Any, shared: Any) -> Any:
            if len(self.devices) == 1:
                return on_one_device((first, *rest), shared)
            each, same = PartitionSpec(_AXIS), PartitionSpec()
            # The inner jit stops constants from becoming inputs of shard_map. An empty constant
            # there crashes jaxlib 0.11's compiler.
            sharded = jax.shard_map(
                jax.jit(on_one_device),
                mesh=self._mesh,
                in_specs=(each, same),
                out_specs=each,
                check_vma=False,
            )
            return sharded((first, *rest), shared)

        # The name shows in profiles and in the compilation cache.
        on_chunk.__name__ = getattr(function, "__name__", type(function).__name__)
        return on_chunk

    def vectorize(
        self, function: Callable[..., Any], *, donate_first: bool = False, cache: Cache = anew
    ) -> "Vectorized":
        """A `cache` gives an equal `function` the program that was compiled before."""
        # A program depends on the shape of a chunk, and not on how many chunks there are.
        one_chunk = dataclasses.replace(self, size=self.chunk_size, threads=1)
        return Vectorized(self, cache(_compile, one_chunk, function, donate_first))

    def chunk_shapes(self, tree: Any) -> Any:
        """Returns a chunk's shapes, given one member's."""
        sharding = self._by_member
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.chunk_size, *x.shape), x.dtype, sharding=sharding),
            tree,
        )

    def to_devices(self, tree: Any) -> Any:
        sharding = self._by_member
        if len(self.devices) == 1:
            return jax.device_put(tree, sharding)

        def placed(leaf: Any) -> jax.Array:
            if isinstance(leaf, jax.Array):
                return leaf
            return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

        return jax.tree.map(placed, tree)

    def to_host(self, tree: Any) -> Any:
        if self._is_one_cpu:
            return jax.tree.map(np.asarray, tree)
        if all(getattr(leaf, "is_fully_addressable", True) for leaf in jax.tree.leaves(tree)):
            return jax.device_get(tree)
        return multihost_utils.process_allgather(tree, tiled=True)

    @property
    def _is_one_cpu(self) -> bool:
        return len(self.devices) == 1 and self.devices[0].platform == "cpu"

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,), axis_types=(AxisType.Auto,))

    @property
    def _by_member(self) -> jax.sharding.Sharding:
        if len(self.devices) == 1:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        return NamedSharding(self._mesh, PartitionSpec(_AXIS))


@dataclass(frozen=True)
class Vectorized:
    """A function of one member, compiled for all."""

    sharding: SeedSharding
    program: Program

    def __call__(
        self,
        *arguments: Chunks,
        shared: tuple[Any, ...] = (),
        tuned: bool | None = None,
        more: int = 0,
    ) -> Chunks:
        """Returns the result for each chunk of `arguments`.

        Args:
          shared: further arguments, which all members get alike.
          tuned: whether to take the optimized executable. By default the amount of work decides.
          more: how many calls like this one are still to come.
        """
        sharding = self.sharding
        chunks = list(zip(*arguments, strict=True))
        if len(sharding.devices) > 1 and sharding.holds_all:
            chunks = sharding.to_devices(chunks)
        if len(chunks) == 1:
            return [self.program(*self._arguments(chunks[0], shared), tuned=tuned, more=more)]
        run = self.program.prepare(
            *self._arguments(chunks[0], shared),
            tuned=tuned,
            calls=sharding.rounds,
            more=more * sharding.rounds,
        )

        def call(chunk: tuple[Any, ...]) -> Any:
            if not sharding.holds_all:
                return sharding.to_host(run(*self._arguments(sharding.to_devices(chunk), shared)))
            # A thread must not start its next call while this one still works.
            return jax.block_until_ready(run(*self._arguments(chunk, shared)))

        if sharding.threads == 1 or is_debugging():
            return list(map(call, chunks))
        return list(_pool(sharding.threads).map(call, chunks))

    def lower(self, *shapes: Any, shared: tuple[Any, ...] = ()) -> Lowered:
        """Lowers the program for one member's shapes, before there are any arrays."""
        return self.program.lower(*self._arguments(self.sharding.chunk_shapes(shapes), shared))

    def _arguments(self, chunk: Sequence[Any], shared: tuple[Any, ...]) -> tuple[Any, ...]:
        first, *rest = chunk
        return first, rest, shared


def _compile(sharding: SeedSharding, function: Callable[..., Any], donate_first: bool) -> Program:
    return backend.jit(sharding.program(function), donate_argnums=(0,) if donate_first else ())


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "arithjax-seeds")


def _even_share(total: int, most: int) -> int:
    """Returns the group size, up to `most`, that splits `total` most evenly."""
    return -(-total // -(-total // most))
