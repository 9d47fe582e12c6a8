"""The short path: either architecture, at any depth, on sequences of few tokens.

Activations are (feature, position, batch). Attention is then elementwise work along the batch
instead of thousands of tiny matrix products. The first layer's input is one of few vectors, so
its queries, keys and values are looked up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import ModelConfig, StackShape
from arithjax.models import columns
from arithjax.models.layers import HIDDEN_SCORE, Params, position_table

# Past this length, batched matrix products win.
LONGEST = 26
# A look-up costs a product with the whole table, so it pays only while the table is this narrow.
_TABLE_WIDTHS = 1.5
_QKV = ("query", "key", "value")


def applies(config: ModelConfig, length: int) -> bool:
    return config.norm == "pre" and length <= LONGEST


def single_stack(
    config: ModelConfig, params: Params, tokens: Int[Array, "batch length"], *, causal: bool
) -> Float[Array, "vocab length batch"]:
    visible = _causal(tokens.shape[1]) | (not causal)
    return columns.unembed(params, _stack(params, config.shape, tokens, visible, None))


def encode(
    config: ModelConfig,
    encoder: Params,
    prompt: Int[Array, "batch source"],
    real: Bool[Array, "batch source"],
) -> Float[Array, "model source batch"]:
    x = columns.standardize(_stack(encoder, config.shape, prompt, real.T[:, None], None))
    norm = encoder["final_norm"]
    return x * columns.column(norm["scale"], x) + columns.column(norm["bias"], x)


def decode(
    config: ModelConfig,
    decoder: Params,
    states: Float[Array, "model source batch"],
    real: Bool[Array, "batch source"],
    tokens: Int[Array, "batch target"],
) -> Float[Array, "vocab target batch"]:
    causal = _causal(tokens.shape[1])
    x = _stack(decoder, config.decoder_shape, tokens, causal, (states, real.T[:, None]))
    return columns.unembed(decoder, x)


def _causal(length: int) -> Bool[Array, "key query 1"]:
    return jnp.asarray(np.tri(length, dtype=bool).T[:, :, None])


def _stack(
    params: Params,
    shape: StackShape,
    tokens: Array,
    visible: Array,
    memory: tuple[Array, Array] | None,
) -> Array:
    x, first_projections = _embed(params, shape, tokens)
    for index in range(shape.n_layers):
        layer = params[f"layer_{index}"]
        query, key, value = _project(layer, "attention", _QKV, x) if index else first_projections
        mixed = _attend(query, key, value, visible, shape.n_heads)
        x += columns.dense(layer["attention"]["output"], mixed)
        if memory is not None:
            (states, real), cross = memory, layer["cross_attention"]
            (query,) = _project(layer, "cross_attention", ("query",), x)
            key, value = columns.dense(cross["key"], states), columns.dense(cross["value"], states)
            x += columns.dense(cross["output"], _attend(query, key, value, real, shape.n_heads))
        x += columns.mlp_update(layer, x)
    return x


def _embed(params: Params, shape: StackShape, tokens: Array) -> tuple[Array, list[Array]]:
    """The embedded tokens, and the first layer's queries, keys and values of them."""
    (batch, length), vectors = tokens.shape, params["embed"]["token"].T
    positions, vocab = position_table(params["embed"], length).T[:, :, None], vectors.shape[1]

    def look_up(table: Array, index: Array) -> Array:
        table = table.reshape(len(table), -1)
        one_hot = jax.nn.one_hot(index.ravel(), table.shape[1], axis=0, dtype=table.dtype)
        return (table @ one_hot).reshape(-1, length, batch)

    if length * vocab >= _TABLE_WIDTHS * shape.d_model:
        x = look_up(vectors, tokens.T) + positions
        return x, _project(params["layer_0"], "attention", _QKV, x)
    table, entry = vectors[:, None] + positions, tokens.T + vocab * np.arange(length)[:, None]
    projected = _project(params["layer_0"], "attention", _QKV, table)
    return look_up(table, entry), [look_up(part, entry) for part in projected]


def _project(layer: Params, part: str, names: tuple[str, ...], x: Array) -> list[Array]:
    standard, norm = columns.standardize(x), layer[f"{part}_norm"]
    return [columns.dense(columns.fold_norm(norm, layer[part][name]), standard) for name in names]


def _attend(query: Array, key: Array, value: Array, visible: Array, heads: int) -> Array:
    q, k, v = (x.reshape(heads, -1, *x.shape[1:]) for x in (query, key, value))
    scores = jnp.where(visible[None], _pair(q, k) * q.shape[1] ** -0.5, HIDDEN_SCORE)
    return _mix(jax.nn.softmax(scores, axis=1), v).reshape(query.shape)


@jax.custom_vjp
def _pair(
    q: Float[Array, "head channel query batch"], k: Float[Array, "head channel key batch"]
) -> Float[Array, "head key query batch"]:
    return (q[:, :, None] * k[:, :, :, None]).sum(axis=1)


@jax.custom_vjp
def _mix(
    weights: Float[Array, "head key query batch"], v: Float[Array, "head channel key batch"]
) -> Float[Array, "head channel query batch"]:
    # A loop, since XLA fuses a plain sum with the next reshape and then cannot vectorize it.
    def add_key(key: Array, total: Array) -> Array:
        return total + weights[:, None, key] * v[:, :, key, None]

    zeros = jnp.zeros((*v.shape[:2], *weights.shape[2:]), v.dtype)
    return jax.lax.fori_loop(0, v.shape[2], add_key, zeros)


# Each product's gradients are the same two products, and so keep their fast form.
_pair.defvjp(
    lambda q, k: (_pair(q, k), (q, k)),
    lambda qk, grad: (_mix(grad, qk[1]), _mix(grad.swapaxes(1, 2), qk[0])),
)
_mix.defvjp(
    lambda weights, v: (_mix(weights, v), (weights, v)),
    lambda wv, grad: (_pair(grad, wv[1]), _mix(wv[0].swapaxes(1, 2), grad)),
)
