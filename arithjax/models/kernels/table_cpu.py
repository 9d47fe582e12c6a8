"""The table kernel with the fewest multiplications, which is what a CPU's time goes on."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from arithjax.models.functions import MASK_VALUE, Params, position_table
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels.base import with_biases
from arithjax.models.kernels.table import Logits, Table
from arithjax.models.ops import Ops
from arithjax.models.parts import is_built_in
from arithjax.models.precision import FLOAT32

# A slice of about this many rows stays in the cache, and repays adding its gradient to the total.
_ROWS_A_SLICE = 1400


class CpuTable(Table):
    def slice_count(self) -> int:
        parts = self.config.parts(Ops(self.precision, 0))
        # A user's module may draw random numbers, and every slice would give it the same key.
        if not (is_built_in(parts.mlp) and is_built_in(parts.norm)):
            return 1
        return max(self.plan.rows // _ROWS_A_SLICE, 1)

    def tabulate(self, params: Params, hooks: Hooks) -> Logits:
        ops, matmul = Ops(self.precision, 0), self.precision.matmul
        layer, heads, n_queries = params["layer_0"], self.config.n_heads, self.n_queries
        parts, attention = self.config.parts(ops), with_biases(layer["attention"])
        # The queries are embedded again, since the gradient of a slice is a slow, padded sum.
        embedding, residual = (
            self._embed(params["embed"], n) for n in (len(self.token), n_queries)
        )
        normed, asking = (
            self.precision.store(parts.before(layer, "attention", x)) for x in (embedding, residual)
        )
        values = ops.dense(attention["value"], normed).reshape(heads, -1, len(self.token))
        queries = ops.dense(attention["query"], asking).reshape(heads, -1, n_queries)
        # Queries are fewer than keys, so the key matrix is applied to them. The key bias adds the
        # same to all of a query's scores, which a softmax ignores.
        key_kernel = attention["key"]["kernel"].reshape(len(normed), heads, -1)
        probes = [matmul("mc,cq->mq", key_kernel[:, head], queries[head]) for head in range(heads)]
        scale = values.shape[1] ** -0.5
        scores = [matmul("me,mq->eq", normed, probe, wide=True) * scale for probe in probes]
        # A row has to touch either each head's entries, or each position's value. The second is
        # unrolled, and so must win clearly to be worth compiling.
        few_positions = 1.5 * self.length * len(normed) < heads * len(self.token)
        attend = self._over_positions if few_positions else self._over_entries

        def logits(tokens: Array, rows: Rows) -> Array:
            own = jax.nn.one_hot(
                self.own_query(tokens, rows), n_queries, axis=0, dtype=embedding.dtype
            )
            update = ops.dense(attention["output"], attend(scores, values, tokens, rows, own))
            x = self.precision.store(self._look_up(residual, own, rows))
            x += parts.dropout("attention", update, hooks.within("layer_0."), rows)
            return self.after_attention(parts, params, x, hooks, rows, fold=True)

        return logits

    def _embed(self, embed: Params, count: int) -> Float[Array, "model entry"]:
        """The last `count` entries."""
        vectors = jnp.concatenate([embed["token"], position_table(self.config, embed, self.length)])
        summed = np.eye(len(vectors), dtype=vectors.dtype)[:, self.summands[-count:]].sum(axis=2)
        return FLOAT32.matmul("vm,ve->me", vectors, jnp.asarray(summed))

    def _over_entries(
        self, scores: list[Array], values: Array, tokens: Array, rows: Rows, own: Array
    ) -> Float[Array, "model row"]:
        """A softmax over the whole table, with the entries that a row lacks masked out."""
        mask, mixed = self._attention_mask(tokens, rows), []
        for of_head, value in zip(scores, values, strict=True):
            found = jnp.where(mask, self._look_up(of_head, own, rows), MASK_VALUE)
            mixed.append(self.precision.matmul("ce,er->cr", value, jax.nn.softmax(found, axis=0)))
        return jnp.concatenate(mixed)

    def _over_positions(
        self, scores: list[Array], values: Array, tokens: Array, rows: Rows, own: Array
    ) -> Float[Array, "model row"]:
        """Looks each position's scores and value up, and takes the softmax over positions."""
        by_query, found, looked_up = jnp.stack(scores).swapaxes(1, 2), [], []
        for position in range(self.length):
            here = np.flatnonzero(self.position == position)
            one_hot = (self.token[here, None] == tokens[rows.example, position][None]).astype(
                own.dtype
            )
            of_queries = FLOAT32.matmul("hqe,er->hqr", by_query[..., here], one_hot)
            sees = (position <= rows.position) | (not self.layout.causal)
            found.append(jnp.where(sees[None], (of_queries * own[None]).sum(axis=1), MASK_VALUE))
            looked_up.append(self.precision.matmul("hce,er->hcr", values[..., here], one_hot))
        pattern = jax.nn.softmax(jnp.stack(found), axis=0)[:, :, None]
        mixed = functools.reduce(jnp.add, map(jnp.multiply, pattern, looked_up))
        return mixed.reshape(-1, mixed.shape[2])

    def _attention_mask(self, tokens: Array, rows: Rows) -> Bool[Array, "entry row"]:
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
