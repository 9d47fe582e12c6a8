"""The layers that both architectures are made of."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import ModelConfig, StackShape
from arithjax.models.tap import Tap

Params = dict[str, Any]

NORM_EPS = 1e-5
# Finite, so that a row with nothing to attend to gives no NaN.
HIDDEN_SCORE = -1e30


class Part(nn.Module):
    """A piece of one stack: it knows the stack's shape, and how weights start."""

    config: ModelConfig
    shape: StackShape

    @nn.nowrap
    def initializer(self, *, embedding: bool = False) -> nn.initializers.Initializer:
        if self.config.initializer == "transformer_lens":
            return nn.initializers.normal(0.8 * self.shape.d_model**-0.5)
        if embedding:
            return nn.initializers.normal(self.shape.d_model**-0.5)
        return nn.initializers.xavier_uniform()

    @nn.nowrap
    def dense(self, features: int, name: str) -> nn.Dense:
        return nn.Dense(features, kernel_init=self.initializer(), name=name)


def layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=NORM_EPS, use_fast_variance=False, name=name)


def position_table(embed: Params, length: int) -> Float[Array, "length model"]:
    """The learned position vectors if `embed` has them, and sinusoids otherwise."""
    if "position" in embed:
        return jnp.asarray(embed["position"][:length])
    width = embed["token"].shape[1]
    feature = np.arange(width)
    angle = np.arange(length)[:, None] / 10_000 ** (feature // 2 * 2 / width)
    return jnp.asarray(np.where(feature % 2, np.cos(angle), np.sin(angle)), embed["token"].dtype)


class Embed(Part):
    vocab_size: int

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length model"]:
        length, width = tokens.shape[1], self.shape.d_model
        initializer = self.initializer(embedding=True)
        tables = {"token": self.param("token", initializer, (self.vocab_size, width))}
        if self.config.positions == "learned":
            size = self.config.max_length or length
            tables["position"] = self.param("position", initializer, (size, width))
        # A product, since a gather's gradient is a slow scatter.
        one_hot = jax.nn.one_hot(tokens, self.vocab_size, dtype=tables["token"].dtype)
        return one_hot @ tables["token"] + position_table(tables, length)[None]


class Attention(Part):
    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch query model"],
        source: Float[Array, "batch key source"],
        visible: Bool[Array, "#batch #query #key"],
        tap: Tap,
    ) -> Float[Array, "batch query model"]:
        width, heads = self.shape.d_model, self.shape.n_heads

        def project(inputs: Array, name: str) -> Array:
            return self.dense(width, name)(inputs).reshape(*inputs.shape[:2], heads, -1)

        query, key, value = project(x, "query"), project(source, "key"), project(source, "value")
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * (width // heads) ** -0.5
        pattern = tap("pattern", nn.softmax(jnp.where(visible[:, None], scores, HIDDEN_SCORE)))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", pattern, value)

        output = self.dense(width, "output")
        update = output(mixed.reshape(x.shape))
        if tap.wants("head_output"):
            kernel = output.variables["params"]["kernel"].reshape(heads, -1, width)
            written = jnp.einsum("bqhd,hdm->bqhm", mixed, kernel)
            update += (tap("head_output", written) - written).sum(axis=2)
        return update


class Mlp(Part):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length model"], tap: Tap
    ) -> Float[Array, "batch length model"]:
        units = tap("mlp_units", nn.relu(self.dense(self.shape.d_mlp, "hidden")(x)))
        return self.dense(self.shape.d_model, "output")(units)


class Layer(Part):
    """Self-attention, cross-attention if there is a memory, and the MLP."""

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length model"],
        visible: Bool[Array, "#batch #length #length"],
        memory: tuple[Array, Array] | None,
        tap: Tap,
    ) -> Float[Array, "batch length model"]:
        def sublayer(x: Array, name: str, update: Callable[[Array], Array]) -> Array:
            norm = layer_norm(f"{name}_norm")
            x = x + update(norm(x)) if self.config.norm == "pre" else norm(x + update(x))
            return tap(f"post_{name}", x)

        attention = Attention(self.config, self.shape, name="attention")
        x = sublayer(x, "attention", lambda h: attention(h, h, visible, tap))
        if memory is not None:
            states, real = memory
            cross = Attention(self.config, self.shape, name="cross_attention")
            x = sublayer(
                x,
                "cross_attention",
                lambda h: cross(h, states, real[:, None], tap.within("cross_")),
            )
        mlp = Mlp(self.config, self.shape, name="mlp")
        return sublayer(x, "mlp", lambda h: mlp(h, tap))
