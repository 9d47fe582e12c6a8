"""The layers that both architectures are made of."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from arithjax.config.schema import StackShape, TransformerConfig
from arithjax.models.functions import MASK_VALUE, activate, position_table, rotate, standardize
from arithjax.models.hooks import Hooks
from arithjax.models.precision import Precision


class Dense(nn.Module):
    features: int
    kernel_init: nn.initializers.Initializer
    precision: Precision
    wide: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length inputs"]
    ) -> Float[Array, "batch length outputs"]:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        y = self.precision.matmul("bli,io->blo", x, kernel, wide=self.wide)
        return (y + bias[None, None]).astype(y.dtype)


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "batch length model"]) -> Float[Array, "batch length model"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return (standardize(x, -1)[0] * scale[None, None] + bias[None, None]).astype(x.dtype)


class BaseModule(nn.Module):
    """A piece of one stack: it knows the stack's shape, and how weights start."""

    config: TransformerConfig
    shape: StackShape
    precision: Precision

    @nn.nowrap
    def initializer(self, *, embedding: bool = False) -> nn.initializers.Initializer:
        if self.config.initializer == "transformer_lens":
            return nn.initializers.normal(0.8 * self.shape.d_model**-0.5)
        if embedding:
            return nn.initializers.normal(self.shape.d_model**-0.5)
        return nn.initializers.xavier_uniform()

    @nn.nowrap
    def dense(self, features: int, name: str, *, wide: bool = False) -> Dense:
        return Dense(features, self.initializer(), self.precision, wide, name=name)

    @nn.nowrap
    def norm(self, name: str) -> Callable[[Array], Array]:
        return (lambda x: x) if self.config.norm == "none" else LayerNorm(name=name)


class Embed(BaseModule):
    vocab_size: int

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch length"], ids: Int[Array, "batch length"] | None
    ) -> Float[Array, "batch length model"]:
        length, width = tokens.shape[1], self.shape.d_model
        initializer = self.initializer(embedding=True)
        tables = {"token": self.param("token", initializer, (self.vocab_size, width))}
        if self.config.positions == "learned" or self.config.takes_ids:
            size = self.config.max_length or length
            tables["position"] = self.param("position", initializer, (size, width))
        x = self.precision.look_up(jnp.asarray(tables["token"]), tokens[..., None])
        added = position_table(self.config, tables, length)
        added = added[None] if ids is None else self.precision.look_up(added, ids[..., None])
        return self.precision.store(x + added)


class Attention(BaseModule):
    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch query model"],
        attention_mask: Bool[Array, "#batch #query #key"],
        hooks: Hooks,
        memory: Float[Array, "batch key source"] | None = None,
    ) -> Float[Array, "batch query model"]:
        width, heads, matmul = self.shape.d_model, self.shape.n_heads, self.precision.matmul

        def project(inputs: Array, name: str) -> Array:
            return hooks(
                name, self.dense(width, name)(inputs).reshape(*inputs.shape[:2], heads, -1)
            )

        source = x if memory is None else memory
        query, key, value = project(x, "query"), project(source, "key"), project(source, "value")
        if memory is None:
            where = np.arange(x.shape[1]), x.shape[1], (1, 3)
            query, key = rotate(self.config, query, *where), rotate(self.config, key, *where)
        scores = matmul("bqhd,bkhd->bhqk", query, key, wide=True) * (width // heads) ** -0.5
        scores = jnp.where(attention_mask[:, None], hooks("scores", scores), MASK_VALUE)
        pattern = hooks("pattern", nn.softmax(scores))
        mixed = hooks("head_mix", matmul("bhqk,bkhd->bqhd", pattern, value))

        output = self.dense(width, "output")
        update = output(mixed.reshape(x.shape))
        if hooks.wants("head_output"):
            kernel = output.variables["params"]["kernel"].reshape(heads, -1, width)
            written = matmul("bqhd,hdm->bqhm", mixed, kernel, wide=True)
            update = (update + (hooks("head_output", written) - written).sum(axis=2)).astype(
                x.dtype
            )
        return hooks("attention_output", update)


class Mlp(BaseModule):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length model"], hooks: Hooks
    ) -> Float[Array, "batch length model"]:
        before = hooks("mlp_preactivation", self.dense(self.shape.d_mlp, "hidden")(x))
        units = hooks("mlp_units", activate(self.config, before))
        return hooks("mlp_output", self.dense(self.shape.d_model, "output")(units))


class Layer(BaseModule):
    """Self-attention; cross-attention if there is a memory; and the MLP if it has any units."""

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length model"],
        attention_mask: Bool[Array, "#batch #length #length"],
        memory: tuple[Array, Array] | None,
        hooks: Hooks,
    ) -> Float[Array, "batch length model"]:
        def sublayer(x: Array, name: str, update: Callable[[Array], Array]) -> Array:
            norm = self.norm(f"{name}_norm")
            x = norm(x + update(x)) if self.config.norm == "post" else x + update(norm(x))
            return hooks(f"post_{name}", x)

        stack = self.config, self.shape, self.precision
        attention = Attention(*stack, name="attention")
        x = sublayer(x, "attention", lambda h: attention(h, attention_mask, hooks))
        if memory is not None:
            (states, padding_mask), cross = memory, Attention(*stack, name="cross_attention")
            x = sublayer(
                x,
                "cross_attention",
                lambda h: cross(h, padding_mask[:, None], hooks.within("cross_"), states),
            )
        if self.shape.d_mlp:
            mlp = Mlp(*stack, name="mlp")
            x = sublayer(x, "mlp", lambda h: mlp(h, hooks))
        return x
