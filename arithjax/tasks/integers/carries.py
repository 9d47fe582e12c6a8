"""Exact sampling of addition problems by their number of carries, with no rejection.

The carry pattern is drawn by its probability, then each digit pair given its carry in and out.
Digits are arrays of shape (problem, place), with the ones place first.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from numpy.typing import NDArray

from arithjax.tasks.hashing import mix

# One problem in this many is kept out of training.
HELD_OUT_ODDS = 8


class Digits(NamedTuple):
    a: Array
    b: Array
    carry_out: Array


@functools.cache
def _remaining(digits: int, base: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Two tables over (places left, carry in, carries left): the chance of exactly that many
    carries in those places, and given that, the chance that the next place carries."""
    carries = (np.array([[base - 1], [base + 1]])) / (2 * base)
    exactly = np.zeros((digits + 1, 2, digits + 1))
    exactly[0, :, 0] = 1
    next_carries = np.zeros_like(exactly)
    for left in range(1, digits + 1):
        with_carry = carries * np.pad(exactly[left - 1, 1, :-1], (1, 0))
        exactly[left] = with_carry + (1 - carries) * exactly[left - 1, 0]
        np.divide(with_carry, exactly[left], out=next_carries[left], where=exactly[left] > 0)
    return exactly, next_carries


def carry_count_shares(digits: int, base: int) -> NDArray[np.float64]:
    """The share of all problems that has 0, 1, ..., `digits` carries."""
    return _remaining(digits, base)[0][digits, 0]


def sample_digits(
    key: PRNGKeyArray, n_carry: Int[Array, " problem"], digits: int, base: int
) -> Digits:
    """For each entry of `n_carry`, a problem drawn uniformly from those with that many carries."""
    pattern_key, a_key, b_key = jax.random.split(key, 3)
    chances = jnp.asarray(_remaining(digits, base)[1][:0:-1], jnp.float32)

    def next_place(
        state: tuple[Array, Array], place: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (carry_in, left), (chance, uniform) = state, place
        carry_out = (uniform < chance[carry_in, left]).astype(n_carry.dtype)
        return (carry_out, left - carry_out), (carry_in, carry_out)

    uniform = jax.random.uniform(pattern_key, (digits, len(n_carry)), jnp.float32)
    _, pattern = jax.lax.scan(next_place, (jnp.zeros_like(n_carry), n_carry), (chances, uniform))
    carry_in, carry_out = pattern[0].T, pattern[1].T

    # The pairs that do not carry form the triangle a + b < side; those that do, its mirror image.
    # A side x (side + 1) rectangle, folded along its diagonal, covers that triangle twice.
    side = jnp.where(carry_out, base - 1 + carry_in, base - carry_in)
    a = jax.random.randint(a_key, side.shape, 0, side, jnp.int32)
    b = jax.random.randint(b_key, side.shape, 0, side + 1, jnp.int32)
    a, b = jnp.where((a + b < side)[None], jnp.stack([a, b]), jnp.stack([side - 1 - a, side - b]))
    a, b = (jnp.where(carry_out, base - 1 - x, x) for x in (a, b))
    return Digits(a, b, carry_out)


def fingerprint(a: Any, b: Any) -> Any:
    """A hash of each problem's digits, on the host or a device. Held-out sets depend on it."""
    place = np.arange(1, a.shape[1] + 1)[None]
    cells = (place << 20 | a << 10 | b).astype(np.uint32)
    return mix(mix(cells).sum(axis=1, dtype=np.uint32))


def is_reserved(hashes: Any) -> Any:
    """Whether these problems are kept for testing."""
    return hashes % HELD_OUT_ODDS == 0


def is_first(hashes: Array) -> Array:
    """Marks the first occurrence of each value."""
    order = jnp.argsort(hashes, stable=True)
    first = jnp.concatenate([jnp.ones(1, bool), jnp.diff(hashes[order]) != 0])
    return jnp.zeros_like(first).at[order].set(first)


def deal(groups: list[np.ndarray], total: int) -> np.ndarray:
    """An equal share of `total` from each group that has enough, one from each in turn."""
    groups = [group[: total // len(groups)] for group in groups]
    turn = np.concatenate([np.arange(len(group)) for group in groups])
    return np.concatenate(groups)[np.argsort(turn, kind="stable")]
