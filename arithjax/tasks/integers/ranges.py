"""The problems of some ranges of operands: counted, listed and drawn."""

import functools
import math
import random
from collections.abc import Iterable, Iterator

from arithjax.tasks.base import POOL_LIMIT
from arithjax.tasks.integers.format import Operands


def count_of(ranges: Iterable[range]) -> int:
    """`len` of a range overflows past 64 bits."""
    return math.prod((values[-1] - values[0]) // values.step + 1 for values in ranges)


@functools.lru_cache(maxsize=8)
def pool(ranges: tuple[range, ...]) -> list[Operands]:
    """In a fixed random order: all of them, or a sample of POOL_LIMIT."""
    sizes = [count_of([values]) for values in ranges]
    total, generator = math.prod(sizes), random.Random(0)
    if total <= POOL_LIMIT:
        indices = sorted(range(total), key=lambda _: generator.random())
    else:
        chosen: dict[int, None] = {}
        while len(chosen) < POOL_LIMIT:
            chosen[generator.getrandbits(total.bit_length() + 32) % total] = None
        indices = list(chosen)
    columns = []
    for values, size in zip(ranges, sizes, strict=True):
        columns.append([values[index % size] for index in indices])
        indices = [index // size for index in indices]
    return list(zip(*columns, strict=True))


def draws(ranges: tuple[range, ...], generator: random.Random) -> Iterator[Operands]:
    sizes = [(values, count_of([values])) for values in ranges]
    while True:
        yield tuple(values[generator.getrandbits(n.bit_length() + 32) % n] for values, n in sizes)
