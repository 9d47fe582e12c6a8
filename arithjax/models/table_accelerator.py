"""The table path with the fewest passes over memory, which is what a GPU's time goes on.

Features are the minor axis, so that a norm or a softmax is one kernel. The heads lie side by side
in one matrix, so that no row is transposed.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from arithjax.models import columns
from arithjax.models.layers import HIDDEN_SCORE, Params
from arithjax.models.table import LOGITS, POST_ATTENTION, POST_MLP, Logits, Table
from arithjax.models.tap import Rows, Tap


class AcceleratorTable(Table):
    # Tensor cores have their fast kernels only for aligned matrices.
    multiple = 8

    def tabulate(self, params: Params, tap: Tap) -> Logits:
        layer, heads, width = params["layer_0"], self.config.n_heads, self.config.d_model
        attention, mlp = layer["attention"], layer["mlp"]
        embedding, normed, queries, values = self.project(params)
        # The key bias adds the same to all of a query's scores, which a softmax ignores.
        keys = (attention["key"]["kernel"].T @ normed).reshape(values.shape)
        scores = jnp.einsum("hce,hcq->heq", keys, queries).reshape(-1, self.n_queries)
        output = attention["output"]["kernel"].reshape(heads, -1, width)
        written = jnp.einsum("hce,hcm->hem", values, output).reshape(-1, width)
        residual = embedding.T + attention["output"]["bias"][None]
        hidden = columns.fold_norm(layer["mlp_norm"], mlp["hidden"])
        unembed = columns.fold_norm(params["final_norm"], params["unembed"])

        def logits(tokens: Array, rows: Rows) -> Array:
            own, visible = (mask.T for mask in self.locate(tokens, rows))
            own, at_rows = own.astype(scores.dtype), tap.on_rows(rows)
            found = (own @ scores.T).reshape(len(own), heads, -1)
            pattern = _softmax(found, visible[:, None])
            x = at_rows(POST_ATTENTION, own @ residual + pattern.reshape(len(own), -1) @ written)
            units = jax.nn.relu(_dense(hidden, columns.standardize(x, axis=1)))
            x = at_rows(POST_MLP, x + _dense(mlp["output"], units))
            return at_rows(LOGITS, _dense(unembed, columns.standardize(x, axis=1))).T

        return logits


def _dense(params: Params, x: Float[Array, "row inputs"]) -> Float[Array, "row outputs"]:
    return x @ params["kernel"] + params["bias"][None]


@jax.custom_vjp
def _softmax(scores: Array, visible: Array) -> Array:
    """Keeps only its result for the gradient, where JAX's own keeps the exponentials too."""
    return jax.nn.softmax(jnp.where(visible, scores, HIDDEN_SCORE))


def _softmax_backward(pattern: Array, grad: Array) -> tuple[Array, None]:
    weighted = pattern * grad
    return weighted - pattern * weighted.sum(axis=-1, keepdims=True), None


_softmax.defvjp(lambda scores, visible: (_softmax(scores, visible),) * 2, _softmax_backward)
