"""Every draw is a function of (seed, purpose, step), and of nothing else."""

import enum

import jax
from jaxtyping import ArrayLike, PRNGKeyArray


class Purpose(enum.IntEnum):
    """The values decide what every stored run drew: add new ones, never renumber."""

    WEIGHTS = 0
    DATA = 1
    SHUFFLE = 2
    MASKS = 3
    DECODING = 4
    HELD_OUT = 5


def key_for(seed: ArrayLike, purpose: Purpose, step: ArrayLike = 0) -> PRNGKeyArray:
    key = jax.random.key(seed, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, int(purpose)), step)
