"""The one-layer table path: the plain single stack's function, for a fraction of its work.

A one-layer model's input at a position is one of few vectors, so the first norm, the attention
scores and the values are computed once for each possible (position, token) entry. Only the rows
whose logits are wanted then pay for the softmax, the MLP and the unembedding.
"""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import ModelConfig
from arithjax.models import columns
from arithjax.models.layers import Params, position_table
from arithjax.models.tap import Rows, Tap

Entry = tuple[int, int]
Logits = Callable[[Int[Array, "batch length"], Rows], Float[Array, "vocab row"]]

# The activations that this path can read and edit.
POST_ATTENTION, POST_MLP, LOGITS = SITES = "layer_0.post_attention", "layer_0.post_mlp", "logits"

# The table's few large products run faster, a multiplication, than the plain model's many small.
_RATE_ADVANTAGE = 2
_IN_NO_SEQUENCE = (0, -1)


class Table(abc.ABC):
    """The (position, token) entries that can occur. The last `n_queries` can be read from."""

    # Both counts are rounded up to a multiple of this.
    multiple: ClassVar[int] = 1

    def __init__(
        self, config: ModelConfig, causal: bool, entries: Sequence[Entry], queries: Sequence[Entry]
    ) -> None:
        self.config, self.causal = config, causal
        ordered = [*sorted(set(entries) - set(queries)), *queries]
        filler = [_IN_NO_SEQUENCE] * (-len(ordered) % self.multiple)
        self.position, self.token = np.array([*filler, *ordered], np.int32).T
        self.n_queries = len(queries) + -len(queries) % self.multiple

    @abc.abstractmethod
    def tabulate(self, params: Params, tap: Tap) -> Logits:
        """Does the work that depends on the weights alone, and gives the rest as a function."""

    def pays_off(self, examples: int, length: int, rows: int) -> bool:
        """Whether the model has this path, and its multiplications favour it over the plain."""
        config, entries, queries = self.config, len(self.token), self.n_queries
        width, heads, mlp = config.d_model, config.n_heads, 2 * config.d_model * config.d_mlp
        plain = examples * length * (4 * width**2 + 2 * length * width + mlp)
        table = (entries + 2 * queries) * width**2 + heads * entries * queries * width
        table += rows * ((queries * heads + width) * entries + (queries + width) * width + mlp)
        return config.n_layers == 1 and config.norm == "pre" and table < _RATE_ADVANTAGE * plain

    def project(
        self, params: Params
    ) -> tuple[
        Float[Array, "model query"],
        Float[Array, "model entry"],
        Float[Array, "head channel query"],
        Float[Array, "head channel entry"],
    ]:
        """The embeddings that can be read from; and attention's input, queries and values."""
        layer, embed, heads = params["layer_0"], params["embed"], self.config.n_heads
        length = int(self.position.max()) + 1
        vectors = jnp.concatenate([embed["token"], position_table(embed, length)])
        picks = np.eye(len(vectors), dtype=vectors.dtype)
        embedding = vectors.T @ (
            picks[:, self.token] + picks[:, len(embed["token"]) + self.position]
        )

        norm, attention = layer["attention_norm"], layer["attention"]
        normed = columns.standardize(embedding) * norm["scale"][:, None] + norm["bias"][:, None]
        values = columns.dense(attention["value"], normed).reshape(heads, -1, len(self.token))
        queries = columns.dense(attention["query"], normed[:, -self.n_queries :])
        queries = queries.reshape(heads, -1, self.n_queries) * values.shape[1] ** -0.5
        return embedding[:, -self.n_queries :], normed, queries, values

    def locate(
        self, tokens: Int[Array, "batch length"], rows: Rows
    ) -> tuple[Bool[Array, "query row"], Bool[Array, "entry row"]]:
        """Each row's own entry, and the entries that it attends to."""
        present = tokens[rows.example].T[self.position] == self.token[:, None]
        offset = self.position[:, None] - jnp.asarray(rows.position)[None]
        own = (present & (offset == 0))[-self.n_queries :]
        return own, present & (offset <= 0) if self.causal else present
