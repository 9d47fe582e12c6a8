"""The general kernel runs single-stack and encoder-decoder models of any depth and length.

It skips the positions that no output needs, and decodes with a cache of keys and values.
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
from arithjax.models.kernels.stack import KernelStack
from arithjax.models.layout import Seq2Seq
from arithjax.models.ops import Ops
from arithjax.models.parts import is_built_in

# The general kernel can edit an activation whose name ends in one of these words. It cannot edit
# the scores, the pattern, what each head reads, or the keys and values of cross-attention.
_EDITABLE = {
    *("embedding", "final", "logits"),
    *("query", "key", "value", "head_mix", "head_output", "attention_output", "post_attention"),
    *("cross_query", "cross_head_mix", "cross_head_output"),
    *("cross_attention_output", "post_cross_attention"),
    *("mlp_input", "mlp_preactivation", "mlp_linear", "mlp_units", "mlp_output", "post_mlp"),
}


class General(Kernel):
    name = "general"
    settings: ClassVar = {
        **COMMON_SETTINGS,
        "architecture": ("single_stack", "encoder_decoder"),
        "n_layers": ANY,
        "loops": ANY,
        "decoder": ANY,
        "norm": ("pre", "post", "none"),
        "positions": ("learned", "sinusoidal", "rotary", "none", "coupled", "abacus"),
    }

    def supports(self, hooks: Hooks) -> bool:
        """Returns whether `hooks` record nothing, and edit each position on its own."""
        # A `keep` of None records everything.
        if hooks.keep is None or hooks.keep or hooks.edits.keys() != hooks.position_edits.keys():
            return False
        if not hooks.edits:
            return True
        # A user's MLP or norm may name its activations otherwise, so edits need the built-in ones.
        all_built_in = is_built_in(self.config.mlp()) and is_built_in(self.config.normalization())
        return all_built_in and all(name.rpartition(".")[2] in _EDITABLE for name in hooks.edits)

    def encode(
        self, params: Params, prompt: Array, hooks: Hooks
    ) -> Float[Array, "batch source model"]:
        assert isinstance(self.layout, Seq2Seq)
        parts, weights = self.config.parts(Ops(self.precision, 0)), params["encoder"]
        hooks = hooks.within("encoder.")
        present = self.layout.padding_mask(prompt)
        stack = KernelStack(
            parts, weights, hooks, self.layout.length, causal=False, present=present
        )
        positions = np.arange(prompt.shape[1])
        x, _ = stack(prompt, positions, slice(None))
        return stack.final(x, positions).T

    def reader(self, params: Params, prompt: Prompt, hooks: Hooks) -> Reader:
        stack, read = self._last_stack(params, prompt, hooks), self.plan.positions

        def reader(answer: Array) -> Callable[[Rows | None], Array]:
            tokens = self.layout.tokens(prompt.tokens, answer)
            # Under causal attention, tokens after the last position that is read change nothing.
            tokens = tokens[:, : read.stop] if self.layout.causal else tokens
            x, _ = stack(tokens, np.arange(tokens.shape[1]), slice(read.start, read.stop))
            logits = stack.logits(x, np.array(read))
            return lambda rows: (
                logits[:, rows.position - read.start, rows.example].T
                if rows
                else logits.reshape(len(logits), -1).T
            )

        return reader

    def stepper(self, params: Params, given: Prompt, hooks: Hooks) -> tuple[Any, Stepper]:
        stack, layout, prompt = self._last_stack(params, given, hooks), self.layout, given.tokens
        first = layout.first_prediction
        config = stack.parts.config
        channels = config.d_model // config.n_heads
        cache_shape = config.n_heads, channels, layout.answer_positions.stop, len(prompt)
        dtype = stack.params["embed"]["token"].dtype
        empty = self.precision.in_attention.store(jnp.zeros(cache_shape, dtype))
        cache = [(empty, empty)] * len(config.layer_sequence)
        if first:
            blank = jnp.zeros((len(prompt), layout.spec.answer_length), prompt.dtype)
            known = layout.tokens(prompt, blank)[:, :first]
            _, cache = stack(known, np.arange(first), slice(-1, None), cache=cache)

        def step(cache: Any, answer: Array, index: Array) -> tuple[Any, Array]:
            position = (first + index)[None]
            token = layout.tokens(prompt, answer)[:, position]
            x, cache = stack(token, position, slice(None), cache=cache)
            return cache, stack.logits(x, position)[:, 0].T

        return cache, step

    def _last_stack(self, params: Params, given: Prompt, hooks: Hooks) -> KernelStack:
        prompt, ids, present, memory = given
        layout, parts = self.layout, self.config.of_decoder.parts(Ops(self.precision, 0))
        if not isinstance(layout, Seq2Seq):
            return KernelStack(
                parts, params, hooks, layout.length, layout.causal, present, ids, left_padded=True
            )
        states = (self.encode(params, prompt, hooks) if memory is None else memory).T
        weights = params["decoder"]

        def project(layer: str, name: str) -> Array:
            projected = parts.ops.dense(weights[layer]["cross_attention"][name], states)
            return by_head(projected, parts.config.n_heads)

        layers = dict(parts.config.layer_sequence)
        encoded = {layer: (project(layer, "key"), project(layer, "value")) for layer in layers}
        cross_inputs = encoded, layout.padding_mask(prompt)
        return KernelStack(
            parts,
            weights,
            hooks.within("decoder."),
            layout.length,
            causal=True,
            memory=cross_inputs,
        )
