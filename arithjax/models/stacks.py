"""The Flax transformers: the reference for every kernel, and what interventions run on."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.models.attention import Attention
from arithjax.models.functions import position_table
from arithjax.models.hooks import NO_HOOKS, Hooks, Rows
from arithjax.models.layers import BuiltIn, Unembed
from arithjax.models.parts import Parts


class Embed(BuiltIn):
    vocab_size: int = 0

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch length"], ids: Int[Array, "batch length"] | None
    ) -> Float[Array, "batch length model"]:
        config, precision, length = self.config, self.ops.precision, tokens.shape[1]
        initializer = self.initializer(embedding=True)
        tables = {"token": self.param("token", initializer, (self.vocab_size, config.d_model))}
        if config.positions == "learned" or config.takes_ids:
            size = config.max_length or length
            tables["position"] = self.param("position", initializer, (size, config.d_model))
        x = precision.look_up(jnp.asarray(tables["token"]), tokens[..., None])
        added = position_table(config, tables, length)
        added = added[None] if ids is None else precision.look_up(added, ids[..., None])
        return precision.store(x + added)


class Layer(nn.Module):
    """Self-attention; cross-attention if there is a memory; and the MLP if it has any units."""

    parts: Parts

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length model"],
        mask: Bool[Array, "#batch length length"],
        memory: tuple[Array, Array] | None,
        hooks: Hooks,
    ) -> Float[Array, "batch length model"]:
        parts, config = self.parts, self.parts.config
        rows = Rows(np.arange(len(x))[:, None], np.arange(x.shape[1])[None])

        def sublayer(x: Array, name: str, update: Callable[[Array, Hooks], Array]) -> Array:
            def norm(x: Array) -> Array:
                return parts.bound(parts.norm, f"{name}_norm")(x, hooks.within(f"{name}_norm."))

            inputs = norm(x) if config.norm == "pre" else x
            # A user's part may name its own result too.
            written = hooks(f"{name}_output", update(inputs, hooks.ignoring(f"{name}_output")))
            x += parts.dropout(name, written, hooks, rows)
            return hooks(f"post_{name}", norm(x) if config.norm == "post" else x)

        attention = parts.bound(parts.attention, "attention")
        whole_mask = jnp.broadcast_to(mask, (len(x), *mask.shape[1:]))
        x = sublayer(x, "attention", lambda h, own: attention(h, own, mask=whole_mask))
        if memory is not None:
            states, present = memory
            cross = Attention(config, parts.ops, name="cross_attention")
            x = sublayer(
                x,
                "cross_attention",
                lambda h, own: cross(h, own.within("cross_"), present[:, None], states),
            )
        return sublayer(x, "mlp", parts.bound(parts.mlp, "mlp")) if config.d_mlp else x


class Stack(nn.Module):
    """Embeddings, layers and a final norm; then the unembedding, unless it is an encoder."""

    parts: Parts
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
        parts, config = self.parts, self.parts.config
        mask = jnp.ones((1, tokens.shape[1], tokens.shape[1]), bool)
        if self.causal:
            mask = jnp.tril(mask)
        if padding_mask is not None:
            mask &= padding_mask[:, None]

        embed = Embed(config, parts.ops, self.vocab_size, name="embed")
        layers = {name: Layer(parts, name=name) for name in dict(config.layer_sequence)}
        x = hooks("embedding", embed(tokens, position_ids))
        for name, prefix in config.layer_sequence:
            x = layers[name](x, mask, memory, hooks.within(prefix))
        if config.norm != "none":
            x = parts.bound(parts.norm, "final_norm")(x, hooks.within("final_norm."))
        x = hooks("final", x)
        if not self.unembeds:
            return x
        unembed = Unembed(config, parts.ops, self.vocab_size, name="unembed")
        return hooks("logits", unembed(x, embed.variables["params"]["token"]))


class EncoderDecoder(nn.Module):
    encoder_parts: Parts
    decoder_parts: Parts
    vocab_size: int

    @nn.compact
    def __call__(
        self,
        prompt: Int[Array, "batch source"],
        padding_mask: Bool[Array, "batch source"],
        tokens: Int[Array, "batch target"],
        hooks: Hooks = NO_HOOKS,
    ) -> Float[Array, "batch target vocab"]:
        encoder = Stack(self.encoder_parts, self.vocab_size, False, unembeds=False, name="encoder")
        decoder = Stack(self.decoder_parts, self.vocab_size, True, name="decoder")
        states = encoder(prompt, hooks.within("encoder."), padding_mask=padding_mask)
        return decoder(tokens, hooks.within("decoder."), memory=(states, padding_mask))
