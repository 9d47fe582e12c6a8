"""The general kernel: either architecture, at any depth and length.

It runs each stack only as far as the positions that are read. Decoding keeps the keys and values.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels.attention import by_head
from arithjax.models.kernels.base import ANY, COMMON_SETTINGS, Kernel, Prompt, Reader, Stepper
from arithjax.models.kernels.columns import Columns
from arithjax.models.kernels.stack import Stack
from arithjax.models.layout import Seq2Seq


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
        stack = Stack(layers, weights, self.config.shape, self.layout.length, False, present)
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

    def _last_stack(self, params: Params, given: Prompt) -> Stack:
        prompt, ids, present, memory = given
        config, layout, layers = self.config, self.layout, Columns(self.config, self.precision)
        if not isinstance(layout, Seq2Seq):
            return Stack(layers, params, config.shape, layout.length, layout.causal, present, ids)
        states = (self.encode(params, prompt) if memory is None else memory).T
        weights, shape = params["decoder"], config.decoder_shape
        crossed = [weights[f"layer_{index}"]["cross_attention"] for index in range(shape.n_layers)]

        def project(part: Params) -> Array:
            return by_head(layers.dense(part, states), shape.n_heads)

        encoded = [(project(cross["key"]), project(cross["value"])) for cross in crossed]
        mask = layout.padding_mask(prompt).T[:, None]
        return Stack(layers, weights, shape, layout.length, True, memory=(encoded, mask))
