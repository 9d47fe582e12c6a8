"""The table kernel with the fewest multiplications, which is what a CPU's time goes on."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from arithjax.models.functions import MASK_VALUE, Params, position_table
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels.columns import Columns
from arithjax.models.kernels.table import LOGITS, POST_ATTENTION, POST_MLP, Logits, Table


class CpuTable(Table):
    def tabulate(self, params: Params, hooks: Hooks) -> Logits:
        layers, matmul = Columns(self.config, self.precision), self.precision.matmul
        layer, heads, n_queries = params["layer_0"], self.config.n_heads, self.n_queries
        attention, embedding = layer["attention"], self._embed(params["embed"])
        normed = self.precision.store(layers.layer_norm(layer.get("attention_norm"), embedding))
        values = layers.dense(attention["value"], normed).reshape(heads, -1, len(self.token))
        queries = layers.dense(attention["query"], normed[:, -n_queries:])
        queries = queries.reshape(heads, -1, n_queries)
        # Queries are fewer than keys, so the key matrix is applied to them. The key bias adds the
        # same to all of a query's scores, which a softmax ignores.
        key_kernel = attention["key"]["kernel"].reshape(len(normed), heads, -1)
        probes = [matmul("mc,cq->mq", key_kernel[:, head], queries[head]) for head in range(heads)]
        scale = values.shape[1] ** -0.5
        scores = [matmul("me,mq->eq", normed, probe, wide=True) * scale for probe in probes]

        def logits(tokens: Array, rows: Rows) -> Array:
            own = jax.nn.one_hot(
                self.own_query(tokens, rows), n_queries, axis=0, dtype=embedding.dtype
            )
            visible, at_rows, mixed = self._visible(tokens, rows), hooks.on_rows(rows), []
            for head in range(heads):
                found = jnp.where(visible, self._look_up(scores[head], own, rows), MASK_VALUE)
                mixed.append(matmul("ce,er->cr", values[head], jax.nn.softmax(found, axis=0)))
            x = self.precision.store(self._look_up(embedding[:, -n_queries:], own, rows))
            x = at_rows(
                POST_ATTENTION, (x + layers.dense(attention["output"], jnp.concatenate(mixed))).T
            ).T
            if "mlp" in layer:
                x = at_rows(POST_MLP, (x + layers.mlp(layer.get("mlp_norm"), layer["mlp"], x)).T).T
            return at_rows(LOGITS, layers.unembed(params, x).T)

        return logits

    def _embed(self, embed: Params) -> Float[Array, "model entry"]:
        vectors = jnp.concatenate([embed["token"], position_table(self.config, embed, self.length)])
        return vectors.T @ np.eye(len(vectors), dtype=vectors.dtype)[:, self.summands].sum(axis=2)

    def _visible(self, tokens: Array, rows: Rows) -> Bool[Array, "entry row"]:
        """The entries that each row attends to."""
        present = tokens[rows.example].T[self.position] == self.token[:, None]
        if not self.layout.causal:
            return present
        return present & (self.position[:, None] <= jnp.asarray(rows.position)[None])

    def _look_up(
        self, table: Float[Array, "value query"], own: Float[Array, "query row"], rows: Rows
    ) -> Float[Array, "value row"]:
        """`table @ own`, unrounded. Where the rows' positions are static, each run of rows at one
        position is multiplied by that position's few queries alone."""
        if not isinstance(rows.position, np.ndarray):
            return table @ own
        edges = [0, *np.flatnonzero(np.diff(rows.position)) + 1, len(rows.position)]
        blocks = []
        for start, stop in itertools.pairwise(edges):
            here = np.flatnonzero(self.position[-self.n_queries :] == rows.position[start])
            near = slice(here.min(), here.max() + 1)
            blocks.append(table[:, near] @ own[near, start:stop])
        return jnp.concatenate(blocks, axis=1)
