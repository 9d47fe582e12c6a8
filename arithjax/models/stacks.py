"""The Flax transformers: the reference for every kernel, and what interventions run on."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.models.attention import Attention
from arithjax.models.functions import position_table
from arithjax.models.hooks import NO_HOOKS, PROJECTIONS, Hooks, Rows
from arithjax.models.layers import BuiltIn, Unembed
from arithjax.models.parts import Parts, is_built_in

# What a sublayer makes of the residual stream, under some hooks.
Read = Callable[..., Array]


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

        def norm_of(name: str) -> Callable[..., Array]:
            bound = parts.bound(parts.norm, f"{name}_norm")
            return lambda x, own=hooks: bound(x, own.within(f"{name}_norm."))

        def sublayer(x: Array, name: str, update: Callable[[Read, Hooks], Array]) -> Array:
            norm = norm_of(name)
            read: Read = norm if config.norm == "pre" else _unchanged
            # A user's part may name its own result too.
            written = hooks(f"{name}_output", update(read, hooks.ignoring(f"{name}_output")))
            x += parts.dropout(name, written, hooks, rows)
            return hooks(f"post_{name}", norm(x) if config.norm == "post" else x)

        def attend(read: Read, own: Hooks) -> Array:
            options = {"mask": jnp.broadcast_to(mask, (len(x), *mask.shape[1:]))}
            if is_built_in(parts.attention):
                options |= {"changes": _changes(own, config.n_heads, *[(x, read)] * 3)}
            return parts.bound(parts.attention, "attention")(read(x), own, **options)

        def attend_across(read: Read, own: Hooks) -> Array:
            assert memory is not None
            (states, present), own = memory, own.within("cross_")
            changes = _changes(own, config.n_heads, (x, read), *[(states, _unchanged)] * 2)
            cross = Attention(config, parts.ops, name="cross_attention")
            return cross(read(x), own, present[:, None], states, changes)

        def transform(read: Read, own: Hooks) -> Array:
            return parts.bound(parts.mlp, "mlp")(read(hooks("mlp_input", x)), own)

        x = sublayer(x, "attention", attend)
        if memory is not None:
            x = sublayer(x, "cross_attention", attend_across)
        return sublayer(x, "mlp", transform) if config.d_mlp else x


def _unchanged(x: Array, _: Hooks = NO_HOOKS) -> Array:
    return x


def _changes(hooks: Hooks, heads: int, *inputs: tuple[Array, Read]) -> Any:
    """Names each head's own copy of what its query, key and value read. Only an edit costs any
    work: what it changes after the norm."""
    changes = {}
    for name, (x, read) in zip(PROJECTIONS, inputs, strict=True):
        is_edited = hooks.changes(site := f"{name}_input")
        copies = hooks(site, x[:, :, None].repeat(heads, axis=2))
        if is_edited:
            changes[name] = read(copies, hooks.silenced()) - read(x, hooks.silenced())[:, :, None]
    return changes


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
