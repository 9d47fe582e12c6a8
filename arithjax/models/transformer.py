"""The Flax transformers: the reference for every kernel, and what interventions run on."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import TransformerConfig
from arithjax.models.hooks import NO_HOOKS, Hooks
from arithjax.models.layers import BaseModule, Embed, Layer
from arithjax.models.precision import Precision


class Stack(BaseModule):
    """Embeddings, layers and a final norm; then the unembedding, unless it is an encoder."""

    vocab_size: int
    causal: bool
    unembeds: bool = True

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "batch length"],
        hooks: Hooks = NO_HOOKS,
        *,
        padding_mask: Bool[Array, "batch length"] | None = None,
        position_ids: Int[Array, "batch length"] | None = None,
        memory: tuple[Array, Array] | None = None,
    ) -> Float[Array, "batch length features"]:
        """A padding mask is false at padding. `memory` is an encoder's (states, padding mask)."""
        attention_mask = jnp.ones((1, tokens.shape[1], tokens.shape[1]), bool)
        if self.causal:
            attention_mask = jnp.tril(attention_mask)
        if padding_mask is not None:
            attention_mask &= padding_mask[:, None]

        stack = self.config, self.shape, self.precision
        x = hooks("embedding", Embed(*stack, self.vocab_size, name="embed")(tokens, position_ids))
        for index in range(self.shape.n_layers):
            name = f"layer_{index}"
            x = Layer(*stack, name=name)(x, attention_mask, memory, hooks.within(name + "."))
        x = hooks("final", self.norm("final_norm")(x))
        if not self.unembeds:
            return x
        return hooks("logits", self.dense(self.vocab_size, "unembed", wide=True)(x))


class EncoderDecoder(nn.Module):
    config: TransformerConfig
    precision: Precision
    vocab_size: int

    def setup(self) -> None:
        config, rest = self.config, (self.precision, self.vocab_size)
        self.encoder = Stack(config, config.shape, *rest, causal=False, unembeds=False)
        self.decoder = Stack(config, config.decoder_shape, *rest, causal=True)

    def encode(
        self,
        prompt: Int[Array, "batch source"],
        padding_mask: Bool[Array, "batch source"],
        hooks: Hooks = NO_HOOKS,
    ) -> Float[Array, "batch source model"]:
        return self.encoder(prompt, hooks.within("encoder."), padding_mask=padding_mask)

    def decode(
        self,
        states: Float[Array, "batch source model"],
        padding_mask: Bool[Array, "batch source"],
        tokens: Int[Array, "batch target"],
        hooks: Hooks = NO_HOOKS,
    ) -> Float[Array, "batch target vocab"]:
        return self.decoder(tokens, hooks.within("decoder."), memory=(states, padding_mask))

    def __call__(
        self,
        prompt: Int[Array, "batch source"],
        padding_mask: Bool[Array, "batch source"],
        tokens: Int[Array, "batch target"],
        hooks: Hooks = NO_HOOKS,
    ) -> Float[Array, "batch target vocab"]:
        return self.decode(self.encode(prompt, padding_mask, hooks), padding_mask, tokens, hooks)
