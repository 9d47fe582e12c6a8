"""The encoder-decoder's fast path, for sequences of a few tokens.

Activations are (feature, position, batch). Attention is then elementwise work along the batch
instead of thousands of tiny matrix products. The first layer's input is one of few vectors, so
its queries, keys and values are looked up. Q, K and V are one product.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import ModelConfig, StackShape
from arithjax.models import columns
from arithjax.models.layers import HIDDEN_SCORE, Params, position_table

# Past this length, batched matrix products win.
LONGEST = 20


def applies(config: ModelConfig, length: int) -> bool:
    return config.norm == "pre" and length <= LONGEST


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
    causal = jnp.asarray(np.tri(tokens.shape[1], dtype=bool).T[:, :, None])
    x = _stack(decoder, config.decoder_shape, tokens, causal, (states, real.T[:, None]))
    return columns.unembed(decoder, x)


def _stack(
    params: Params,
    shape: StackShape,
    tokens: Array,
    visible: Array,
    memory: tuple[Array, Array] | None,
) -> Array:
    (batch, length), embed = tokens.shape, params["embed"]
    vocab = len(embed["token"])
    table = embed["token"].T[:, None] + position_table(embed, length).T[:, :, None]
    entry = tokens.T + vocab * np.arange(length)[:, None]
    one_hot = jax.nn.one_hot(entry.ravel(), length * vocab, axis=0, dtype=table.dtype)

    def look_up(table: Array) -> Array:
        return (table.reshape(len(table), -1) @ one_hot).reshape(-1, length, batch)

    x = look_up(table)
    for index in range(shape.n_layers):
        layer = params[f"layer_{index}"]
        attention = layer["attention"]
        weights = [columns.fold_norm(layer["attention_norm"], attention[n]) for n in ("query", "key", "value")]
        if index == 0 and length * vocab < shape.d_model * 1.5:
            normed = columns.standardize(table)
            qkv = [look_up(columns.dense(w, normed)) for w in weights]
        else:
            normed = columns.standardize(x)
            qkv = [columns.dense(w, normed) for w in weights]
        x += columns.dense(attention["output"], _attend(*qkv, visible, shape.n_heads))
        if memory is not None:
            cross = layer["cross_attention"]
            query = columns.dense(columns.fold_norm(layer["cross_attention_norm"], cross["query"]), columns.standardize(x))
            key, value = (columns.dense(cross[n], memory[0]) for n in ("key", "value"))
            x += columns.dense(cross["output"], _attend(query, key, value, memory[1], shape.n_heads))
        x += columns.mlp_update(layer, x)
    return x


def _attend(query, key, value, visible, heads):
    q, k, v = (x.reshape(heads, -1, *x.shape[1:]) for x in (query, key, value))
    scores = (q[:, :, None] * k[:, :, :, None]).sum(axis=1) * q.shape[1] ** -0.5
    pattern = jax.nn.softmax(jnp.where(visible[None], scores, HIDDEN_SCORE), axis=1)
    return (pattern[:, None] * v[:, :, :, None]).sum(axis=2).reshape(query.shape)
