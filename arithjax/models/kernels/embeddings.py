"""The first layer's input, as a token's vector plus a position's, times the norm's factor.

A projection is linear, so it need only be applied to those few vectors.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from arithjax.models import functions
from arithjax.models.functions import Params
from arithjax.models.precision import Precision


@dataclass(frozen=True)
class Embeddings:
    """`basis` is the vocabulary's vectors, then the positions'. `entries` are all the inputs."""

    precision: Precision
    tokens: Int[Array, "position batch"]
    basis: Float[Array, "coordinate model"]
    entries: Float[Array, "position vocab model"]
    factor: Float[Array, "position vocab 1"]

    @classmethod
    def of(
        cls,
        precision: Precision,
        tokens: Int[Array, "position batch"],
        by_token: Float[Array, "vocab model"],
        by_position: Float[Array, "position model"],
        norm_type: str | None,
    ) -> "Embeddings":
        basis = jnp.concatenate([by_token, by_position])
        entries = by_token[None] + by_position[:, None]
        if norm_type is None:
            return cls(precision, tokens, basis, entries, jnp.ones_like(entries[..., :1]))
        centred = norm_type == "layer"
        basis = basis - basis.mean(-1, keepdims=True) if centred else basis
        return cls(precision, tokens, basis, *functions.standardize(entries, -1, centred))

    @staticmethod
    def pay_off(vocab: int, width: int, batch: int) -> bool:
        """For one position, against three matmuls over the batch: at most three over the
        vocabulary, and one for the lookup's gradient."""
        return vocab * (3 * width + batch) < 3 * batch * width

    def coordinates(self) -> Float[Array, "coordinate position batch"]:
        positions, vocab, _ = self.factor.shape
        token = jax.nn.one_hot(self.tokens, vocab, axis=0, dtype=self.factor.dtype)
        token *= self.factor.swapaxes(0, 1)
        position = jnp.eye(positions, dtype=token.dtype)[..., None] * token.sum(0, keepdims=True)
        return self.precision.store(jnp.concatenate([token, position]))

    def rebase(self, dense: Params) -> Params:
        """The dense layer that does to coordinates what `dense` does to the input."""
        kernel = self.precision.matmul("ci,io->co", self.basis, dense["kernel"], wide=True)
        return dense | {"kernel": kernel}

    def table(self, dense: Params) -> Float[Array, "position vocab output"]:
        """What `dense` gives for every token at every position."""
        if self.precision.platform == "cpu":
            by_token, by_position = jnp.split(self.rebase(dense)["kernel"], [self.factor.shape[1]])
            product = (by_token[None] + by_position[:, None]) * self.factor
        else:
            # More arithmetic, in fewer kernels.
            product = self.precision.matmul("pvi,io->pvo", self.entries, dense["kernel"])
        return self.precision.store(product + dense["bias"][None, None])

    def look_up(
        self, table: Float[Array, "position vocab output"], kept: slice
    ) -> Float[Array, "output kept batch"]:
        picked = jax.vmap(self.precision.look_up)(table[kept], self.tokens[kept, :, None])
        return picked.transpose(2, 0, 1)
