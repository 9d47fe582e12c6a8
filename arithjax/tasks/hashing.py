"""Hashes that are the same on the host and on a device."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def mix(x: Any) -> Any:
    """MurmurHash3's finalizer, on NumPy's or JAX's uint32."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def some_of(usable: Array, size: int) -> Array:
    """The indices of the first usable rows. In the unlikely event of too few, they repeat."""
    return jnp.flatnonzero(usable, size=size)[jnp.arange(size) % usable.sum()]
