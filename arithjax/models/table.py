"""The one-layer table path: the plain single stack's function, for a fraction of its work.

A one-layer model's input at a position is one of few vectors, so the first norm, the attention
scores and the values are computed once for each possible (position, token) entry. Only the rows
whose logits are wanted then pay for the softmax, the MLP and the unembedding.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from arithjax.config.schema import ModelConfig
from arithjax.models import columns
from arithjax.models.layers import HIDDEN_SCORE, Params, position_table

Entry = tuple[int, int]

# The table's few large products run faster, a multiplication, than the plain model's many small.
_RATE_ADVANTAGE = 2


class Rows(NamedTuple):
    """The (example, position) pairs whose logits are wanted."""

    example: Array | NDArray[np.integer]
    position: Array | NDArray[np.integer]


class Tabulated(NamedTuple):
    """What depends on the weights alone."""

    embedding: Float[Array, "model query"]
    scores: Float[Array, "head entry query"]
    values: Float[Array, "head channel entry"]


@dataclass(frozen=True, eq=False)
class Table:
    """The (position, token) entries that can occur. The last `n_queries` can be read from."""

    config: ModelConfig
    causal: bool
    position: NDArray[np.int32]
    token: NDArray[np.int32]
    n_queries: int

    @classmethod
    def of(
        cls, config: ModelConfig, causal: bool, entries: Sequence[Entry], queries: Sequence[Entry]
    ) -> "Table":
        ordered = [*sorted(set(entries) - set(queries)), *queries]
        position, token = np.array(ordered, np.int32).T
        return cls(config, causal, position, token, len(queries))

    def pays_off(self, examples: int, length: int, rows: int) -> bool:
        """Whether the model has this path, and its multiplications favour it over the plain."""
        config, entries, queries = self.config, len(self.token), self.n_queries
        width, heads, mlp = config.d_model, config.n_heads, 2 * config.d_model * config.d_mlp
        plain = examples * length * (4 * width**2 + 2 * length * width + mlp)
        table = (entries + 2 * queries) * width**2 + heads * entries * queries * width
        table += rows * ((queries * heads + width) * entries + (queries + width) * width + mlp)
        return config.n_layers == 1 and config.norm == "pre" and table < _RATE_ADVANTAGE * plain

    def tabulate(self, params: Params) -> Tabulated:
        layer, embed = params["layer_0"], params["embed"]
        attention, heads = layer["attention"], self.config.n_heads
        length = int(self.position.max()) + 1
        vectors = jnp.concatenate([embed["token"], position_table(embed, length)])
        picks = np.eye(len(vectors), dtype=vectors.dtype)
        embedding = vectors.T @ (
            picks[:, self.token] + picks[:, len(embed["token"]) + self.position]
        )

        norm = layer["attention_norm"]
        normed = columns.standardize(embedding) * norm["scale"][:, None] + norm["bias"][:, None]
        values = columns.dense(attention["value"], normed).reshape(heads, -1, len(self.token))
        queries = columns.dense(attention["query"], normed[:, -self.n_queries :])
        queries = queries.reshape(heads, -1, self.n_queries) * values.shape[1] ** -0.5
        # Queries are fewer than keys, so the key matrix is applied to them. The key bias adds the
        # same to all of a query's scores, which a softmax ignores.
        key_kernel = attention["key"]["kernel"].reshape(len(normed), heads, -1)
        scores = [normed.T @ (key_kernel[:, head] @ queries[head]) for head in range(heads)]
        return Tabulated(embedding[:, -self.n_queries :], jnp.stack(scores), values)

    def logits(
        self, params: Params, tabulated: Tabulated, tokens: Int[Array, "batch length"], rows: Rows
    ) -> Float[Array, "vocab row"]:
        present = tokens[rows.example].T[self.position] == self.token[:, None]
        position = self.position[:, None] - jnp.asarray(rows.position)[None]
        query = (present & (position == 0))[-self.n_queries :].astype(tabulated.scores.dtype)
        visible = present & (position <= 0) if self.causal else present

        mixed = []
        for scores, values in zip(tabulated.scores, tabulated.values, strict=True):
            scores = self._look_up(scores, query, rows)
            pattern = jax.nn.softmax(jnp.where(visible, scores, HIDDEN_SCORE), axis=0)
            mixed.append(values @ pattern)
        layer = params["layer_0"]
        x = self._look_up(tabulated.embedding, query, rows)
        x += columns.dense(layer["attention"]["output"], jnp.concatenate(mixed))
        return columns.unembed(params, x + columns.mlp_update(layer, x))

    def _look_up(
        self, table: Float[Array, "value query"], query: Float[Array, "query row"], rows: Rows
    ) -> Float[Array, "value row"]:
        """`table @ query`. Where the rows' positions are static, each run of rows at one position
        is multiplied by that position's few queries alone."""
        if not isinstance(rows.position, np.ndarray):
            return table @ query
        edges = [0, *np.flatnonzero(np.diff(rows.position)) + 1, len(rows.position)]
        blocks = []
        for start, stop in itertools.pairwise(edges):
            own = np.flatnonzero(self.position[-self.n_queries :] == rows.position[start])
            near = slice(own.min(), own.max() + 1)
            blocks.append(table[:, near] @ query[near, start:stop])
        return jnp.concatenate(blocks, axis=1)
