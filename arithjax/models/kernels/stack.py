"""A stack of layers for the general kernel. Activations are (feature, position, batch).

The last layer attends to every position, and does all else only at those that are read.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.models.functions import Params, position_table, rotate
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels import tiles
from arithjax.models.kernels.attention import attend, by_head
from arithjax.models.kernels.base import with_biases
from arithjax.models.kernels.embeddings import Embeddings
from arithjax.models.kernels.qk_ov import QkOv
from arithjax.models.kernels.visibility import Visibility
from arithjax.models.layers import Norm, Normed
from arithjax.models.parts import Parts
from arithjax.models.precision import widen

# A layer's keys and values, each (head, channel, position, batch).
KeysAndValues = tuple[Array, Array]

_PROJECTIONS = ("query", "key", "value")
_EVERYWHERE = slice(None)


@dataclass(frozen=True)
class KernelStack:
    """One stack's layers, bound to their weights and to one batch's prompts.

    Attributes:
      present: false at padding, if there is any.
      ids: each token's position id, if that is not its index.
      memory: each layer's keys and values of the encoder's states, and which of those states are
        present, as (batch, source).
      left_padded: whether the layout has moved each prompt's padding to the front.
    """

    parts: Parts
    params: Params
    hooks: Hooks
    length: int
    causal: bool
    present: Bool[Array, "batch position"] | None = None
    ids: Int[Array, "batch position"] | None = None
    memory: tuple[dict[str, KeysAndValues], Array] | None = None
    left_padded: bool = False

    def __call__(
        self,
        tokens: Int[Array, "batch position"],
        positions: Any,
        read: slice,
        cache: list[KeysAndValues] | None = None,
    ) -> tuple[Float[Array, "model read batch"], list[KeysAndValues]]:
        """The residual stream at `positions[read]`; and `cache`, with these tokens written in."""
        parts, sequence = self.parts, self.parts.config.layer_sequence
        x, embeddings = self._embed(tokens, positions)
        x = self._hooks_at(positions)("embedding", x)
        written = []
        for index, (name, prefix) in enumerate(sequence):
            layer = self.params[name]
            kept = read if index == len(sequence) - 1 else _EVERYWHERE
            hooks = self._hooks_at(positions[kept]).within(prefix)
            add = functools.partial(self._add, layer, hooks, positions[kept])
            cached = cache[index] if cache else None
            update, cached = self._self_attention(
                layer, prefix, x, embeddings, positions, kept, cached
            )
            if cached:
                written.append(cached)
            x = add("attention", x[:, kept], update)
            if self.memory is not None:
                encoded, present = self.memory
                visibility = Visibility(positions[kept], present.shape[1], False, present)
                update = self._cross_attention(layer, hooks, x, encoded[name], visibility)
                x = add("cross_attention", x, update)
            if parts.config.d_mlp:
                x = add("mlp", x, parts.mlp_update(layer, hooks("mlp_input", x), hooks))
            # The tables of embeddings describe only the first layer's input.
            embeddings = None
        return x, written

    def final(self, x: Array, positions: Any) -> Float[Array, "model position batch"]:
        """Returns an encoder's states, from its residual stream at `positions`."""
        return self._hooks_at(positions)("final", self.parts.final(self.params, x))

    def logits(self, x: Array, positions: Any) -> Float[Array, "vocab position batch"]:
        """Returns the logits, from the residual stream at `positions`."""
        hooks = self._hooks_at(positions)
        return hooks("logits", self.parts.logits(self.params, x, hooks))

    def _embed(self, tokens: Array, positions: Any) -> tuple[Array, Embeddings | None]:
        """Returns the embedded tokens and, if using them is faster, their tables of vectors."""
        precision, config, embed = self.parts.ops.precision, self.parts.config, self.params["embed"]
        by_token, by_id = embed["token"], position_table(config, embed, self.length)
        x = precision.look_up(by_token, tokens.T[..., None]).transpose(2, 0, 1)
        if self.ids is not None:
            added = precision.look_up(by_id, self.ids.T[positions][..., None]).transpose(2, 0, 1)
            return precision.store(x + added), None
        x = precision.store(x + by_id[positions].T[:, :, None])
        norm = self.parts.norm if config.norm == "pre" else None
        if self.hooks.edits or (norm and type(norm) is not Norm):
            return x, None
        if not Embeddings.pay_off(len(by_token), len(x), len(tokens)):
            return x, None
        norm_type = norm.config.norm_type if isinstance(norm, Norm) else None
        return x, Embeddings.of(precision, tokens.T, by_token, by_id[positions], norm_type)

    def _self_attention(
        self,
        layer: Params,
        prefix: str,
        x: Array,
        embeddings: Embeddings | None,
        positions: Any,
        kept: slice,
        cached: KeysAndValues | None,
    ) -> tuple[Array, KeysAndValues | None]:
        """The update at `positions[kept]`; and `cached`, with these positions written in."""
        attention, x = self._fold_norm(layer, "attention", x, _PROJECTIONS)
        key_count = (cached[0] if cached else x).shape[-2]
        visibility = Visibility(positions[kept], key_count, self.causal, self.present)

        circuits = QkOv(
            ops=self.parts.ops,
            width=len(x),
            heads=self.parts.config.n_heads,
            coordinates=len(embeddings.basis if embeddings else x),
            queries=len(positions[kept]),
            keys=x.shape[1],
            batch=x.shape[2],
        )
        needs_keys = cached or self.parts.config.positions == "rotary"
        needs_heads = needs_keys or self.hooks.edits or tiles.pay_off(visibility)
        if not needs_heads and circuits.pay_off(looked_up=embeddings is not None):
            if embeddings:
                attention |= {name: embeddings.rebase(attention[name]) for name in _PROJECTIONS}
                x = embeddings.coordinates()
            return circuits.attend(attention, x, kept, visibility.mask()), None

        query, key, value = (
            self._project(attention, prefix, name, embeddings or x, positions, where)
            for name, where in zip(_PROJECTIONS, (kept, _EVERYWHERE, _EVERYWHERE), strict=True)
        )
        if cached:
            key, value = (
                jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), positions[0], 2)
                for old, new in zip(cached, (key, value), strict=True)
            )
            cached = key, value
        mixed = attend(self.parts.ops.precision, query, key, value, visibility)
        hooks = self._hooks_at(positions[kept]).within(prefix)
        return self._output(attention, hooks, mixed), cached

    def _project(
        self,
        attention: Params,
        prefix: str,
        name: str,
        x: Array | Embeddings,
        positions: Any,
        kept: slice,
    ) -> Float[Array, "head channel position batch"]:
        """Queries, keys or values, ready to be compared and mixed."""
        heads = self.parts.config.n_heads

        def turned(y: Array, at: Any, axes: tuple[int, int]) -> Array:
            return y if name == "value" else rotate(self.parts.config, y, at, self.length, axes)

        if not isinstance(x, Embeddings):
            projected = by_head(self.parts.ops.dense(attention[name], x[:, kept]), heads)
            projected = self._hooks_at(positions[kept])(prefix + name, projected)
            return turned(projected, positions[kept], (2, 1))
        table = x.table(attention[name])
        entries = turned(table.reshape(*table.shape[:2], heads, -1), positions, (0, 3))
        return by_head(x.look_up(entries.reshape(table.shape), kept), heads)

    def _cross_attention(
        self, layer: Params, hooks: Hooks, x: Array, encoded: KeysAndValues, visibility: Visibility
    ) -> Array:
        hooks = hooks.within("cross_")
        attention, x = self._fold_norm(layer, "cross_attention", x, ("query",))
        query = by_head(self.parts.ops.dense(attention["query"], x), self.parts.config.n_heads)
        mixed = attend(self.parts.ops.precision, hooks("query", query), *encoded, visibility)
        return self._output(attention, hooks, mixed)

    def _fold_norm(
        self, layer: Params, part: str, x: Array, projections: tuple[str, ...]
    ) -> tuple[Params, Array]:
        """Returns an attention's weights and input, with the norm folded into `projections`."""
        weights, normed = with_biases(layer[part]), self.parts.before(layer, part, x, fold=True)
        if not isinstance(normed, Normed):
            return weights, normed
        return weights | {name: normed.fold(weights[name]) for name in projections}, normed.standard

    def _output(
        self, attention: Params, hooks: Hooks, mixed: Float[Array, "head channel position batch"]
    ) -> Float[Array, "model position batch"]:
        mixed = hooks("head_mix", mixed)
        update = self.parts.ops.dense(attention["output"], mixed.reshape(-1, *mixed.shape[2:]))
        if not hooks.wants("head_output"):
            return update
        kernel = attention["output"]["kernel"].reshape(*mixed.shape[:2], -1)
        written = self.parts.ops.precision.matmul("hcm,hcpb->hmpb", kernel, mixed, wide=True)
        change = (hooks("head_output", written) - written).sum(axis=0)
        return (widen(update) + change).astype(update.dtype)

    def _add(
        self, layer: Params, hooks: Hooks, positions: Any, part: str, x: Array, update: Array
    ) -> Array:
        update = hooks(f"{part}_output", update)
        if self.parts.drops(hooks):
            rows = Rows(np.arange(x.shape[2])[None], self._unpadded(positions))
            update = self.parts.dropout(part, update, hooks, rows)
        return hooks(f"post_{part}", self.parts.after(layer, part, x + update))

    def _hooks_at(self, positions: Any) -> Hooks:
        if not self.hooks.edits:
            return self.hooks
        # The padding on the left wraps round to the end, where the Flax model has it.
        return self.hooks.on_positions(self._unpadded(positions) % self.length)

    def _unpadded(self, positions: Any) -> Any:
        """Returns `positions` as (position, #batch), counted from each example's first token. The
        Flax model has no padding on the left."""
        if self.present is None or not self.left_padded:
            return positions[:, None]
        return positions[:, None] - self.present.argmax(axis=1)[None]
