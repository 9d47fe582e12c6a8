"""The general kernel: either architecture, at any depth and length.

Activations are (feature, position, batch). The last layer computes keys and values everywhere, and
all else only at the positions that are read. The first layer's input is one of few vectors, so its
queries, keys and values are looked up where that pays. Decoding keeps the keys and values.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import StackShape
from arithjax.models.functions import Params, position_table, rotate
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels.attention import attend
from arithjax.models.kernels.base import ANY, COMMON_SETTINGS, Kernel, Prompt, Reader, Stepper
from arithjax.models.kernels.columns import Columns
from arithjax.models.layout import Seq2Seq

# A layer's keys and values, each (head, channel, position, batch).
KeysAndValues = tuple[Array, Array]


class General(Kernel):
    name = "general"
    settings: ClassVar = {
        **COMMON_SETTINGS,
        "architecture": ("single_stack", "encoder_decoder"),
        "n_layers": ANY,
        "decoder": ANY,
        "norm": ("pre", "post", "none"),
        "positions": ("learned", "sinusoidal", "rotary", "none", "coupled", "abacus"),
    }

    def encode(self, params: Params, prompt: Array) -> Float[Array, "batch source model"]:
        assert isinstance(self.layout, Seq2Seq)
        layers, weights = Columns(self.config, self.precision), params["encoder"]
        present = self.layout.padding_mask(prompt)
        stack = _Stack(layers, weights, self.config.shape, self.layout.length, False, present)
        x, _ = stack(prompt, np.arange(prompt.shape[1]), slice(None))
        return layers.layer_norm(weights.get("final_norm"), x).T

    def reader(self, params: Params, prompt: Prompt, hooks: Hooks) -> Reader:
        stack, read = self._last_stack(params, prompt), self.plan.positions

        def reader(answer: Array) -> Callable[[Rows | None], Array]:
            tokens = self.layout.tokens(prompt.tokens, answer)
            # No causal row sees a later position.
            tokens = tokens[:, : read.stop] if self.layout.causal else tokens
            x, _ = stack(tokens, np.arange(tokens.shape[1]), slice(read.start, read.stop))
            logits = stack.layers.unembed(stack.params, x)
            return lambda rows: (
                logits[:, rows.position - read.start, rows.example].T
                if rows
                else logits.reshape(len(logits), -1).T
            )

        return reader

    def stepper(self, params: Params, given: Prompt, hooks: Hooks) -> tuple[Any, Stepper]:
        stack, layout, prompt = self._last_stack(params, given), self.layout, given.tokens
        first, shape = layout.first_prediction, stack.shape
        size = (
            shape.n_heads,
            shape.d_model // shape.n_heads,
            layout.answer_positions.stop,
            len(prompt),
        )
        empty = self.precision.store(jnp.zeros(size, stack.params["embed"]["token"].dtype))
        cache = [(empty, empty)] * shape.n_layers
        if first:
            blank = jnp.zeros((len(prompt), layout.format.answer_length), prompt.dtype)
            known = layout.tokens(prompt, blank)[:, :first]
            _, cache = stack(known, np.arange(first), slice(-1, None), cache=cache)

        def step(cache: Any, answer: Array, index: Array) -> tuple[Any, Array]:
            position = (first + index)[None]
            token = layout.tokens(prompt, answer)[:, position]
            x, cache = stack(token, position, slice(None), cache=cache)
            return cache, stack.layers.unembed(stack.params, x)[:, 0].T

        return cache, step

    def _last_stack(self, params: Params, given: Prompt) -> "_Stack":
        prompt, ids, present, memory = given
        config, layout, layers = self.config, self.layout, Columns(self.config, self.precision)
        if not isinstance(layout, Seq2Seq):
            return _Stack(layers, params, config.shape, layout.length, layout.causal, present, ids)
        states = (self.encode(params, prompt) if memory is None else memory).T
        weights, shape = params["decoder"], config.decoder_shape
        crossed = [weights[f"layer_{index}"]["cross_attention"] for index in range(shape.n_layers)]

        def project(part: Params) -> Array:
            return _by_head(layers.dense(part, states), shape)

        encoded = [(project(cross["key"]), project(cross["value"])) for cross in crossed]
        mask = layout.padding_mask(prompt).T[:, None]
        return _Stack(layers, weights, shape, layout.length, True, memory=(encoded, mask))


@dataclass(frozen=True)
class _Stack:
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
        precision, written = self.layers.precision, []
        x, first_projection = self._embed(tokens, positions)
        for index in range(self.shape.n_layers):
            layer = self.params[f"layer_{index}"]
            kept = read if index == self.shape.n_layers - 1 else slice(None)
            project = (
                functools.partial(self._rotated, layer, x, positions) if index else first_projection
            )
            query = project("query", kept)
            key, value = project("key", slice(None)), project("value", slice(None))
            if cache is not None:
                key, value = (
                    jax.lax.dynamic_update_slice_in_dim(old, new, positions[0], axis=2)
                    for old, new in zip(cache[index], (key, value), strict=True)
                )
            written.append((key, value))
            sees = np.arange(key.shape[2])[:, None, None] <= positions[kept][None, :, None]
            mask = jnp.asarray(sees | (not self.causal))
            if self.present is not None:
                mask &= self.present.T[: key.shape[2], None]
            x = self._attended(
                layer, "attention", x[:, kept], attend(precision, query, key, value, mask)
            )
            if self.memory is not None:
                query = self._project(layer, "cross_attention", x, "query", slice(None))
                encoded, source_mask = self.memory
                mixed = attend(precision, query, *encoded[index], source_mask)
                x = self._attended(layer, "cross_attention", x, mixed)
            if "mlp" in layer:
                update = self.layers.mlp(self._norm(layer, "mlp", "pre"), layer["mlp"], x)
                x = self.layers.layer_norm(self._norm(layer, "mlp", "post"), x + update)
        return x, written

    def _embed(self, tokens: Array, positions: Any) -> tuple[Array, Callable[[str, slice], Array]]:
        """The embedded tokens, and a function for the first layer's projections of them."""
        precision, embed, layer = (
            self.layers.precision,
            self.params["embed"],
            self.params["layer_0"],
        )
        (vocab, width), batch = embed["token"].shape, len(tokens)
        added = position_table(self.layers.config, embed, self.length)
        if self.ids is None:
            added = added[positions].T[:, :, None]
        else:
            added = precision.look_up(added, self.ids.T[positions][..., None]).transpose(2, 0, 1)
        x = precision.look_up(embed["token"], tokens.T[..., None]).transpose(2, 0, 1)
        x = precision.store(x + added)
        # For one position, against three matmuls over the batch: three over the vocabulary, and one
        # for the lookup's gradient.
        if self.ids is not None or vocab * (3 * width + batch) >= 3 * batch * width:
            return x, functools.partial(self._rotated, layer, x, positions)
        table = precision.store(embed["token"].T[:, None] + added)

        def project(name: str, kept: slice) -> Array:
            projected = self._rotated(layer, table, positions, name, kept)
            entries = projected.reshape(width, -1, vocab).transpose(1, 2, 0)
            picked = jax.vmap(precision.look_up)(entries, tokens.T[kept, :, None])
            return _by_head(picked.transpose(2, 0, 1), self.shape)

        return x, project

    def _rotated(self, layer: Params, x: Array, positions: Any, name: str, kept: slice) -> Array:
        """Self-attention's queries, keys or values, ready to be compared and mixed."""
        projected = self._project(layer, "attention", x, name, kept)
        if name == "value":
            return projected
        return rotate(self.layers.config, projected, positions[kept], self.length, (2, 1))

    def _project(self, layer: Params, part: str, x: Array, name: str, kept: slice) -> Array:
        norm = self._norm(layer, part, "pre")
        return _by_head(self.layers.normed_dense(norm, layer[part][name], x[:, kept]), self.shape)

    def _attended(self, layer: Params, part: str, x: Array, mixed: Array) -> Array:
        update = self.layers.dense(layer[part]["output"], mixed.reshape(x.shape))
        return self.layers.layer_norm(self._norm(layer, part, "post"), x + update)

    def _norm(self, layer: Params, part: str, place: str) -> Params | None:
        return layer[f"{part}_norm"] if self.layers.config.norm == place else None


def _by_head(x: Array, shape: StackShape) -> Float[Array, "head channel position batch"]:
    return x.reshape(shape.n_heads, -1, *x.shape[1:])
