"""The edge where a function of one seed becomes a function of all of them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from arithjax import backend
from arithjax.programs import Lowered, Program

# One tree for each group of members that is on the devices at a time.
Chunks = list[Any]

_AXIS = "seed"


@dataclass(frozen=True)
class SeedSharding:
    """`size` members spread over `devices`, padded with copies where the counts do not divide.

    Attributes:
      per_device: how many members a device holds. If that leaves some over, they take turns in
        chunks, and wait in host memory between turns.
      at_once: how many of a device's members are vmapped together; the rest follow in a loop.
    """

    size: int
    devices: tuple[jax.Device, ...]
    per_device: int
    at_once: int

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

    @property
    def chunk_size(self) -> int:
        return self.per_device * len(self.devices)

    def spread(self, tree: Any) -> Chunks:
        """`tree`, whose leaves have the member axis first, made ready for `vectorize`."""
        chunks = []
        for start in range(0, self.size, self.chunk_size):
            index = np.minimum(np.arange(start, start + self.chunk_size), self.size - 1)
            chunks.append(jax.tree.map(lambda leaf, index=index: leaf[index], tree))
        return [self.to_devices(chunks[0])] if len(chunks) == 1 else chunks

    def gather(self, chunks: Chunks) -> Any:
        """The inverse of `spread`: NumPy arrays, the same in every process."""
        parts = map(self.to_host, chunks)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: self.size], *parts)

    def program(self, function: Callable[..., Any]) -> Callable[[Any, Any, Any], Any]:
        """`function(first, *rest, *shared)` of one member, as a function of a chunk's three."""

        # The jit keeps constants inside. As an input of shard_map, an empty one, such as indexing
        # can leave, crashes jaxlib 0.11's compiler.
        @jax.jit
        def on_one_device(own: Any, shared: Any) -> Any:
            # A vmap over one member would still turn each matmul into a slower, batched one.
            batch_size = self.at_once if self.at_once > 1 else None
            return jax.lax.map(lambda one: function(*one, *shared), own, batch_size=batch_size)

        each, same = PartitionSpec(_AXIS), PartitionSpec()
        sharded = jax.shard_map(
            on_one_device, mesh=self._mesh, in_specs=(each, same), out_specs=each, check_vma=False
        )

        def on_chunk(first: Any, rest: Any, shared: Any) -> Any:
            return sharded((first, *rest), shared)

        # The name shows in profiles and in the compilation cache.
        on_chunk.__name__ = getattr(function, "__name__", type(function).__name__)
        return on_chunk

    def vectorize(
        self, function: Callable[..., Any], *, donate_first: bool = False
    ) -> "Vectorized":
        donated = (0,) if donate_first else ()
        return Vectorized(self, backend.jit(self.program(function), donate_argnums=donated))

    def chunk_shapes(self, tree: Any) -> Any:
        """Those of a chunk, from one member's."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (self.chunk_size, *x.shape), x.dtype, sharding=self._by_member
            ),
            tree,
        )

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,), axis_types=(AxisType.Auto,))

    @property
    def _by_member(self) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(_AXIS))

    def to_devices(self, tree: Any) -> Any:
        sharding = self._by_member
        return jax.tree.map(
            lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__), tree
        )

    def to_host(self, tree: Any) -> Any:
        if all(getattr(leaf, "is_fully_addressable", True) for leaf in jax.tree.leaves(tree)):
            return jax.device_get(tree)
        return multihost_utils.process_allgather(tree, tiled=True)


@dataclass(frozen=True)
class Vectorized:
    """A function of one member, compiled for all."""

    sharding: SeedSharding
    program: Program

    def __call__(self, *arguments: Chunks, shared: tuple[Any, ...] = (), **effort: Any) -> Chunks:
        """`shared` is what all members get, and `effort` is as for a `Program`."""
        sharding, run = self.sharding, functools.partial(self.program, **effort)
        if len(arguments[0]) == 1:
            return [run(arguments[0][0], [chunks[0] for chunks in arguments[1:]], shared)]
        turns = map(sharding.to_devices, zip(*arguments, strict=True))
        return [sharding.to_host(run(first, rest, shared)) for first, *rest in turns]

    def lower(self, *shapes: Any, shared: tuple[Any, ...] = ()) -> Lowered:
        """From one member's shapes, before there are any arrays."""
        first, *rest = self.sharding.chunk_shapes(shapes)
        return self.program.lower(first, rest, shared)


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal groups, of at most `most`, that hold `total`."""
    return -(-total // -(-total // most))
