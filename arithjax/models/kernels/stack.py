"""A stack of layers for the general kernel. Activations are (feature, position, batch).

The last layer attends to every position, and does all else only at those that are read.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import StackShape
from arithjax.models.functions import Params, position_table, rotate
from arithjax.models.kernels.attention import attend, by_head
from arithjax.models.kernels.circuits import Circuits
from arithjax.models.kernels.columns import Columns, fold_norm, standardize
from arithjax.models.kernels.embeddings import Embeddings

# A layer's keys and values, each (head, channel, position, batch).
KeysAndValues = tuple[Array, Array]

_PROJECTIONS = ("query", "key", "value")
_EVERYWHERE = slice(None)


@dataclass(frozen=True)
class Stack:
    """`memory` is each layer's keys and values of the encoder's states, and their mask."""

    layers: Columns
    params: Params
    shape: StackShape
    length: int
    causal: bool
    present: Bool[Array, "batch position"] | None = None
    ids: Int[Array, "batch position"] | None = None
    memory: tuple[list[KeysAndValues], Array] | None = None

    def __call__(
        self,
        tokens: Int[Array, "batch position"],
        positions: Any,
        read: slice,
        cache: list[KeysAndValues] | None = None,
    ) -> tuple[Float[Array, "model read batch"], list[KeysAndValues]]:
        """The residual stream at `positions[read]`; and `cache`, with these tokens written in."""
        (x, embeddings), written = self._embed(tokens, positions), []
        for index in range(self.shape.n_layers):
            layer = self.params[f"layer_{index}"]
            kept = read if index == self.shape.n_layers - 1 else _EVERYWHERE
            cached = cache[index] if cache else None
            update, cached = self._self_attention(layer, x, embeddings, positions, kept, cached)
            if cached:
                written.append(cached)
            x = self._added(layer, "attention", x[:, kept], update)
            if self.memory is not None:
                encoded, source_mask = self.memory
                update = self._cross_attention(layer, x, encoded[index], source_mask)
                x = self._added(layer, "cross_attention", x, update)
            if "mlp" in layer:
                update = self.layers.mlp(self._norm(layer, "mlp", "pre"), layer["mlp"], x)
                x = self._added(layer, "mlp", x, update)
            # They describe only the first layer's input.
            embeddings = None
        return x, written

    def _embed(self, tokens: Array, positions: Any) -> tuple[Array, Embeddings | None]:
        """The embedded tokens; and where that pays, the few vectors that they are made of."""
        precision, config, embed = self.layers.precision, self.layers.config, self.params["embed"]
        by_token, by_id = embed["token"], position_table(config, embed, self.length)
        x = precision.look_up(by_token, tokens.T[..., None]).transpose(2, 0, 1)
        if self.ids is not None:
            added = precision.look_up(by_id, self.ids.T[positions][..., None]).transpose(2, 0, 1)
            return precision.store(x + added), None
        x = precision.store(x + by_id[positions].T[:, :, None])
        if not Embeddings.pay_off(len(by_token), len(x), len(tokens)):
            return x, None
        return x, Embeddings.of(
            precision, tokens.T, by_token, by_id[positions], standardized=config.norm == "pre"
        )

    def _self_attention(
        self,
        layer: Params,
        x: Array,
        embeddings: Embeddings | None,
        positions: Any,
        kept: slice,
        cached: KeysAndValues | None,
    ) -> tuple[Array, KeysAndValues | None]:
        """The update at `positions[kept]`; and `cached`, with these positions written in."""
        norm = self._norm(layer, "attention", "pre")
        attention = layer["attention"] | {
            name: fold_norm(norm, layer["attention"][name]) for name in _PROJECTIONS
        }
        x = x if norm is None else standardize(x)
        mask = self._mask(positions[kept], (cached[0] if cached else x).shape[-2])

        circuits = Circuits(
            layers=self.layers,
            width=len(x),
            heads=self.shape.n_heads,
            coordinates=len(embeddings.basis if embeddings else x),
            queries=len(positions[kept]),
            keys=x.shape[1],
            batch=x.shape[2],
        )
        needs_keys = cached or self.layers.config.positions == "rotary"
        if not needs_keys and circuits.pay_off(looked_up=embeddings is not None):
            if embeddings:
                attention |= {name: embeddings.rebase(attention[name]) for name in _PROJECTIONS}
                x = embeddings.coordinates()
            return circuits.attend(attention, x, kept, mask), None

        query, key, value = (
            self._project(attention, name, embeddings or x, positions, where)
            for name, where in zip(_PROJECTIONS, (kept, _EVERYWHERE, _EVERYWHERE), strict=True)
        )
        if cached:
            key, value = (
                jax.lax.dynamic_update_slice_in_dim(old, new, positions[0], axis=2)
                for old, new in zip(cached, (key, value), strict=True)
            )
            cached = key, value
        mixed = attend(self.layers.precision, query, key, value, mask)
        return self._output(attention, mixed), cached

    def _project(
        self, attention: Params, name: str, x: Array | Embeddings, positions: Any, kept: slice
    ) -> Float[Array, "head channel position batch"]:
        """Queries, keys or values, ready to be compared and mixed."""
        heads = self.shape.n_heads

        def turned(y: Array, at: Any, axes: tuple[int, int]) -> Array:
            return y if name == "value" else rotate(self.layers.config, y, at, self.length, axes)

        if not isinstance(x, Embeddings):
            projected = by_head(self.layers.dense(attention[name], x[:, kept]), heads)
            return turned(projected, positions[kept], (2, 1))
        table = x.table(attention[name])
        entries = turned(table.reshape(*table.shape[:2], heads, -1), positions, (0, 3))
        return by_head(x.look_up(entries.reshape(table.shape), kept), heads)

    def _cross_attention(
        self, layer: Params, x: Array, encoded: KeysAndValues, mask: Array
    ) -> Array:
        norm, attention = self._norm(layer, "cross_attention", "pre"), layer["cross_attention"]
        query = by_head(self.layers.normed_dense(norm, attention["query"], x), self.shape.n_heads)
        return self._output(attention, attend(self.layers.precision, query, *encoded, mask))

    def _mask(self, asking: Any, keys: int) -> Bool[Array, "key query #batch"]:
        earlier = np.arange(keys)[:, None, None] <= asking[None, :, None]
        mask = jnp.asarray(earlier | (not self.causal))
        return mask if self.present is None else mask & self.present.T[:keys, None]

    def _output(self, attention: Params, mixed: Array) -> Array:
        return self.layers.dense(attention["output"], mixed.reshape(-1, *mixed.shape[2:]))

    def _added(self, layer: Params, part: str, x: Array, update: Array) -> Array:
        return self.layers.layer_norm(self._norm(layer, part, "post"), x + update)

    def _norm(self, layer: Params, part: str, place: str) -> Params | None:
        return layer[f"{part}_norm"] if self.layers.config.norm == place else None
