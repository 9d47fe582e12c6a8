"""The table kernel with the fewest passes over memory, which is what a GPU's time goes on.

Features are the minor axis, so that a norm is one kernel. The heads lie side by side in one
matrix, so that no row is transposed. The softmax runs over a sequence's few positions, and only its
result is spread over the table's entries.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.models.functions import MASK_VALUE, Params, position_table
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.kernels.base import with_biases
from arithjax.models.kernels.table import Logits, Table
from arithjax.models.ops import Ops
from arithjax.models.precision import widen

# Folding the MLP's norm into its first matrix saves passes over the rows, and adds passes over that
# matrix. It moves fewer bytes once there are this many rows for each of the MLP's units.
_ROWS_A_UNIT_TO_FOLD = 4


class AcceleratorTable(Table):
    # Tensor cores have their fast kernels only for aligned matrices.
    multiple = 8

    def tabulate(self, params: Params, hooks: Hooks) -> Logits:
        precision, matmul = self.precision, self.precision.matmul
        layer, heads, width = params["layer_0"], self.config.n_heads, self.config.d_model
        parts, attention = self.config.parts(Ops(precision)), with_biases(layer["attention"])
        embed, queried = params["embed"], slice(-self.n_queries, None)
        vectors = jnp.concatenate([embed["token"], position_table(self.config, embed, self.length)])
        embedding = precision.store(precision.look_up(vectors, jnp.asarray(self.summands)))
        normed = parts.before(layer, "attention", embedding)

        def project(
            name: str, x: Array, *, bias: bool = True
        ) -> Float[Array, "head channel entry"]:
            y = matmul("mc,em->ce", attention[name]["kernel"], x)
            y = precision.store(y + attention[name]["bias"][:, None]) if bias else y
            return y.reshape(heads, -1, len(x))

        # The key bias adds the same to all of a query's scores, which a softmax ignores.
        queries, keys = project("query", normed[queried]), project("key", normed, bias=False)
        scores = matmul("hcq,hce->hqe", queries, keys, wide=True) * (width // heads) ** -0.5
        output = attention["output"]["kernel"].reshape(heads, -1, width)
        written = matmul("hce,hcm->hem", project("value", normed), output).reshape(-1, width)
        bias, drops = attention["output"]["bias"][None], parts.drops(hooks)
        # The bias costs less here than in each row, unless dropout comes between.
        residual = widen(embedding[queried]) if drops else embedding[queried] + bias

        def logits(tokens: Array, rows: Rows) -> Array:
            where = self._locate(tokens, rows)
            x = matmul("re,em->rm", _pattern(self, scores, where), written)
            if drops:
                x = parts.dropout("attention", x + bias, hooks.within("layer_0."), rows)
            x = precision.store(x + precision.look_up(residual, where.query[:, None]))
            fold = len(x) > _ROWS_A_UNIT_TO_FOLD * self.config.d_mlp
            return self.after_attention(parts, params, x, hooks, rows, fold=fold)

        return logits

    def _locate(self, tokens: Array, rows: Rows) -> "_Located":
        positions = np.arange(self.length)[None]
        entries = jnp.asarray(self.index)[positions, tokens[:, : self.length]][rows.example]
        sees = (positions <= rows.position[:, None]) | (not self.layout.causal)
        return _Located(self.own_query(tokens, rows), entries, jnp.asarray(sees))


class _Located(NamedTuple):
    """Each row's own query, the entry at each position of its sequence, and which it sees."""

    query: Int[Array, " row"]
    entries: Int[Array, "row position"]
    sees: Bool[Array, "row position"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pattern(table: Table, scores: Float[Array, "head query entry"], where: _Located) -> Array:
    """Attention's weights, as (row, head x entry). JAX's own gradient would be two scatters."""
    return _pattern_forward(table, scores, where)[0]


def _pattern_forward(
    table: Table, scores: Array, where: _Located
) -> tuple[Array, tuple[Array, _Located]]:
    found = _gather(scores.swapaxes(0, 1), where.query, where)
    pattern = jax.nn.softmax(jnp.where(where.sees[:, None], found, MASK_VALUE))
    return _spread(table, pattern, where), (pattern, where)


def _pattern_backward(
    table: Table, saved: tuple[Array, _Located], grad: Array
) -> tuple[Array, None]:
    pattern, where = saved
    by_head = (pattern.shape[1], len(table.token))
    weighted = pattern * _gather(grad.reshape(-1, *by_head), jnp.arange(len(grad)), where)
    found = _spread(table, weighted - pattern * weighted.sum(axis=-1, keepdims=True), where)
    own = jax.nn.one_hot(where.query, table.n_queries, axis=0, dtype=found.dtype)
    return table.precision.matmul("qr,re->qe", own, found, wide=True).reshape(
        -1, *by_head
    ).swapaxes(0, 1), None


_pattern.defvjp(_pattern_forward, _pattern_backward)


def _gather(
    x: Float[Array, "any head entry"], first: Array, where: _Located
) -> Float[Array, "row head position"]:
    index = first[:, None, None], np.arange(x.shape[1])[None, :, None], where.entries[:, None]
    return widen(x.at[index].get(mode="promise_in_bounds"))


def _spread(table: Table, x: Float[Array, "row head position"], where: _Located) -> Array:
    present = where.entries[:, table.position] == np.arange(len(table.token))[None]
    return jnp.where(present[:, None], table.precision.store(x)[:, :, table.position], 0).reshape(
        len(x), -1
    )
