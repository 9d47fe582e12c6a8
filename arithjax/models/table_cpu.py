"""The table path with the fewest multiplications, which is what a CPU's time goes on."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from arithjax.models import columns
from arithjax.models.layers import HIDDEN_SCORE, Params
from arithjax.models.table import LOGITS, POST_ATTENTION, POST_MLP, Logits, Table
from arithjax.models.tap import Rows, Tap


class CpuTable(Table):
    def tabulate(self, params: Params, tap: Tap) -> Logits:
        layer, heads = params["layer_0"], range(self.config.n_heads)
        embedding, normed, queries, values = self.project(params)
        # Queries are fewer than keys, so the key matrix is applied to them. The key bias adds the
        # same to all of a query's scores, which a softmax ignores.
        key_kernel = layer["attention"]["key"]["kernel"].reshape(len(normed), len(heads), -1)
        scores = jnp.stack([normed.T @ (key_kernel[:, head] @ queries[head]) for head in heads])

        def logits(tokens: Array, rows: Rows) -> Array:
            own, visible = self.locate(tokens, rows)
            own, at_rows, mixed = own.astype(scores.dtype), tap.on_rows(rows), []
            for head in heads:
                found = jnp.where(visible, self._look_up(scores[head], own, rows), HIDDEN_SCORE)
                mixed.append(values[head] @ jax.nn.softmax(found, axis=0))
            x = self._look_up(embedding, own, rows)
            x += columns.dense(layer["attention"]["output"], jnp.concatenate(mixed))
            x = at_rows(POST_ATTENTION, x.T).T
            x = at_rows(POST_MLP, (x + columns.mlp_update(layer, x)).T).T
            return at_rows(LOGITS, columns.unembed(params, x).T).T

        return logits

    def _look_up(
        self, table: Float[Array, "value query"], own: Float[Array, "query row"], rows: Rows
    ) -> Float[Array, "value row"]:
        """`table @ own`. Where the rows' positions are static, each run of rows at one position
        is multiplied by that position's few queries alone."""
        if not isinstance(rows.position, np.ndarray):
            return table @ own
        edges = [0, *np.flatnonzero(np.diff(rows.position)) + 1, len(rows.position)]
        blocks = []
        for start, stop in itertools.pairwise(edges):
            here = np.flatnonzero(self.position[-self.n_queries :] == rows.position[start])
            near = slice(here.min(), here.max() + 1)
            blocks.append(table[:, near] @ own[near, start:stop])
        return jnp.concatenate(blocks, axis=1)
