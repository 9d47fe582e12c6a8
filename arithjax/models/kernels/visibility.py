"""Which keys each query of an attention may see."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool


class Visibility(NamedTuple):
    """A query sees every key that is present, and if `causal` none after its own position.

    Attributes:
      query_positions: consecutive positions. They are traced only for the one query of a step of
        decoding.
      key_count: the keys stand at the positions from 0 up to this count.
      present: (batch, position), false at padding. None means that there is no padding.
    """

    query_positions: Any
    key_count: int
    causal: bool
    present: Array | None = None

    def mask(self) -> Bool[Array, "key query #batch"]:
        is_earlier = np.arange(self.key_count)[:, None, None] <= self.query_positions[None, :, None]
        mask = jnp.asarray(is_earlier | (not self.causal))
        if self.present is None:
            return mask
        return mask & self.present.T[: self.key_count, None]
