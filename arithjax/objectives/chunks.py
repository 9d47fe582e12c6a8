"""Takes many problems a chunk at a time inside one program, so that memory follows the chunk."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def by_chunks(function: Callable[..., Any], most: int, *arguments: Any) -> Any:
    """Returns `function(*arguments)`, from calls on at most `most` problems each.

    Every array of the arguments and of the result has the axis of problems first. A gradient
    computes each chunk again, and so keeps no activations either.
    """
    count = len(jax.tree.leaves(arguments)[0])
    if count <= most:
        return function(*arguments)
    size = _chunk_size(count, most)
    in_whole_chunks = count - count % size
    of_chunk = jax.checkpoint(lambda chunk: function(*chunk))

    chunks = jax.tree.map(lambda x: x[:in_whole_chunks].reshape(-1, size, *x.shape[1:]), arguments)
    results = jax.lax.map(of_chunk, chunks)
    results = jax.tree.map(lambda x: x.reshape(in_whole_chunks, *x.shape[2:]), results)
    if in_whole_chunks == count:
        return results
    rest = of_chunk(jax.tree.map(lambda x: x[in_whole_chunks:], arguments))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), results, rest)


def _chunk_size(count: int, most: int) -> int:
    """Prefers a size that divides `count`, since a last, smaller chunk is compiled on its own."""
    divisors = (size for size in range(most, most // 2, -1) if count % size == 0)
    return next(divisors, most)
