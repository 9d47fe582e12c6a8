"""The plain models: the reference for every fast path, and what interventions run on."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import ModelConfig
from arithjax.models.layers import Embed, Layer, Part, layer_norm
from arithjax.models.tap import NO_TAP, Tap


class Stack(Part):
    """Embeddings, layers and a final norm; then the unembedding, unless it is an encoder."""

    vocab_size: int
    causal: bool
    unembeds: bool = True

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "batch length"],
        tap: Tap = NO_TAP,
        *,
        real: Bool[Array, "batch length"] | None = None,
        memory: tuple[Array, Array] | None = None,
    ) -> Float[Array, "batch length features"]:
        """`real` hides padding from attention; `memory` is an encoder's (states, real)."""
        visible = jnp.ones((1, tokens.shape[1], tokens.shape[1]), bool)
        if self.causal:
            visible = jnp.tril(visible)
        if real is not None:
            visible &= real[:, None]

        x = tap("embedding", Embed(self.config, self.shape, self.vocab_size, name="embed")(tokens))
        for index in range(self.shape.n_layers):
            name = f"layer_{index}"
            x = Layer(self.config, self.shape, name=name)(
                x, visible, memory, tap.within(name + ".")
            )
        x = tap("final", layer_norm("final_norm")(x))
        return tap("logits", self.dense(self.vocab_size, "unembed")(x)) if self.unembeds else x


class EncoderDecoder(nn.Module):
    config: ModelConfig
    vocab_size: int

    def setup(self) -> None:
        config = self.config
        self.encoder = Stack(config, config.shape, self.vocab_size, causal=False, unembeds=False)
        self.decoder = Stack(config, config.decoder_shape, self.vocab_size, causal=True)

    def encode(
        self,
        prompt: Int[Array, "batch source"],
        real: Bool[Array, "batch source"],
        tap: Tap = NO_TAP,
    ) -> Float[Array, "batch source model"]:
        return self.encoder(prompt, tap.within("encoder."), real=real)

    def decode(
        self,
        states: Float[Array, "batch source model"],
        real: Bool[Array, "batch source"],
        tokens: Int[Array, "batch target"],
        tap: Tap = NO_TAP,
    ) -> Float[Array, "batch target vocab"]:
        return self.decoder(tokens, tap.within("decoder."), memory=(states, real))

    def __call__(
        self,
        prompt: Int[Array, "batch source"],
        real: Bool[Array, "batch source"],
        tokens: Int[Array, "batch target"],
        tap: Tap = NO_TAP,
    ) -> Float[Array, "batch target vocab"]:
        return self.decode(self.encode(prompt, real, tap), real, tokens, tap)
