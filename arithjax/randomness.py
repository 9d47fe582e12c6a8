"""Every draw is a function of (seed, purpose, step), and of nothing else."""

import enum

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray


class Purpose(enum.IntEnum):
    """The values decide what every stored run drew: add new ones, never renumber."""

    WEIGHTS = 0
    DATA = 1
    SHUFFLE = 2
    MASKS = 3
    DECODING = 4
    HELD_OUT = 5
    HELD_OUT_MASKS = 6
    # The start of position ids, and dropout.
    MODEL = 7
    # The first draws of a task that draws on the device.
    POOL = 8
    # Which of a mixture's parts each row of a batch is from.
    PARTS = 9
    METRICS = 10


def key_for(seed: ArrayLike, purpose: Purpose, step: ArrayLike = 0) -> PRNGKeyArray:
    """Use it inside `backend.jit`, which pins the settings that would change its draws."""
    # `jax.random.key(seed)`, but for the user's `jax_random_seed_offset`.
    words = jnp.stack([jnp.uint32(0), jnp.asarray(seed).astype(jnp.uint32)])
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, int(purpose)), step)


def problem_keys(key: PRNGKeyArray, prompt: Int[Array, "batch prompt"]) -> PRNGKeyArray:
    """A key for each problem that depends on its tokens, and not on its place in the batch."""
    weights = jax.random.bits(key, (1, prompt.shape[1]), jnp.uint32) | 1
    hashes = (prompt.astype(jnp.uint32) * weights).sum(axis=1, dtype=jnp.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, hashes)
