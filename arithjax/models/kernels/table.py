"""The table kernel, for one layer.

A one-layer model's input at a position is one of few vectors, so the first norm, the attention
scores and the values are computed once for each possible (position, token) entry. Only the rows
whose logits are wanted then pay for the softmax, the MLP and the unembedding.
"""

import abc
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels.base import COMMON_SETTINGS, Kernel, Plan, Prompt, Reader
from arithjax.models.layout import Layout, SingleStack
from arithjax.models.parts import Parts
from arithjax.models.precision import Precision
from arithjax.models.transformer import Transformer
from arithjax.tasks.tokens import MASK

Logits = Callable[[Int[Array, "batch length"], Rows], Float[Array, "row vocab"]]

POST_ATTENTION, POST_MLP, LOGITS = "layer_0.post_attention", "layer_0.post_mlp", "logits"
# A larger table does not pay off, and would take long to list.
_MOST_ENTRIES = 2**14


class Table(Kernel):
    """`position` and `token` list the entries, and `index[position, token]` finds one. The last
    `n_queries` of them can be read from. `sites` are the activations that it can read and edit."""

    name = "table"
    settings: ClassVar = {
        **COMMON_SETTINGS,
        "architecture": ("single_stack",),
        "n_layers": (1,),
        "loops": (1,),
        "decoder": (Transformer.decoder,),
        "norm": ("pre", "none"),
        "positions": ("learned", "sinusoidal", "none"),
    }
    sites = (POST_ATTENTION, POST_MLP, LOGITS)
    # Both counts are rounded up to a multiple of this.
    multiple: ClassVar[int] = 1

    def __init__(
        self, config: Transformer, layout: Layout, precision: Precision, plan: Plan
    ) -> None:
        super().__init__(config, layout, precision, plan)
        assert isinstance(layout, SingleStack)
        mask, anything = layout.spec.vocabulary[MASK], tuple(range(layout.vocab_size))
        answers = plan.answers or (anything,) * layout.spec.answer_length
        choices = tuple(
            (*tokens, mask) if plan.masked and at in plan.positions else tokens
            for at, tokens in enumerate(layout.choices(answers))
        )
        # No causal row sees a later position.
        self.length = plan.positions.stop if layout.causal else layout.length
        entries = {
            (at, token) for at, tokens in enumerate(choices[: self.length]) for token in tokens
        }
        queries = {
            e for e in entries if e[0] in plan.positions and (e[1] == mask or not plan.masked)
        }
        ordered = [*sorted(entries - queries), *sorted(queries)]
        # Copies of the first entry fill the table up, and are never found.
        filler = -len(ordered) % self.multiple
        self.position, self.token = np.array(ordered[:1] * filler + ordered, np.int32).T
        self.n_queries = len(queries) + -len(queries) % self.multiple
        self.index = np.zeros((self.length, layout.vocab_size), np.int32)
        self.index[self.position[filler:], self.token[filler:]] = np.arange(filler, len(self.token))
        # An entry's embedding is the sum of these rows of the token and position tables, stacked.
        self.summands = np.stack([self.token, layout.vocab_size + self.position], axis=1)

    @classmethod
    def takes(cls, layout: Layout) -> bool:
        if type(layout) is not SingleStack:
            return False
        spec = layout.spec
        entries = sum(map(len, spec.prompt_choices)) + spec.answer_length * layout.vocab_size
        return entries <= _MOST_ENTRIES

    def supports(self, hooks: Hooks) -> bool:
        return hooks.fits_rows(self.sites)

    @abc.abstractmethod
    def tabulate(self, params: Params, hooks: Hooks) -> Logits:
        """Does the work that depends on the weights alone, and gives the rest as a function."""

    def reader(self, params: Params, prompt: Prompt, hooks: Hooks) -> Reader:
        logits = self.tabulate(params, hooks)

        def read(answer: Array) -> Callable[[Rows | None], Array]:
            tokens = self.layout.tokens(prompt.tokens, answer)
            return lambda rows: logits(tokens, rows or self.plan.all_rows())

        return read

    def after_attention(
        self, parts: Parts, params: Params, x: Array, hooks: Hooks, rows: Rows, *, fold: bool
    ) -> Float[Array, "row vocab"]:
        """The rest of the model, which works row by row."""
        at_rows, own = hooks.on_rows(rows), hooks.within("layer_0.")

        def hooked(name: str, x: Array) -> Array:
            return at_rows(name, x.T).T if parts.ops.axis == 0 else at_rows(name, x)

        x = hooked(POST_ATTENTION, x)
        if self.config.d_mlp:
            update = parts.mlp_update(params["layer_0"], x, own, fold=fold)
            x = hooked(POST_MLP, x + parts.dropout("mlp", update, own, rows))
        logits = parts.logits(params, x)
        return at_rows(LOGITS, logits.T if parts.ops.axis == 0 else logits)

    def pays_off(self) -> bool:
        """Counts multiplications. Per FLOP, the table's few large matmuls run about twice as fast
        as the general kernel's attention."""
        config, plan, entries, queries = self.config, self.plan, len(self.token), self.n_queries
        width, heads, mlp = config.d_model, config.n_heads, 2 * config.d_model * config.d_mlp
        general = plan.examples * self.length * 2 * width**2
        general += plan.examples * len(plan.positions) * (2 * (width + self.length) * width + mlp)
        table = (entries + 2 * queries) * width**2 + heads * entries * queries * width
        table += plan.rows * ((queries * heads + width) * entries + (queries + width) * width + mlp)
        return table < 2 * general

    def own_query(self, tokens: Int[Array, "batch length"], rows: Rows) -> Int[Array, " row"]:
        """Which of the queries each row is."""
        entry = jnp.asarray(self.index)[rows.position, tokens[rows.example, rows.position]]
        # A row that only fills a static shape up may be no query.
        return jnp.maximum(entry - (len(self.token) - self.n_queries), 0)
