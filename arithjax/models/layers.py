"""The layers that work row by row. The Flax model and every kernel call these definitions."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from arithjax.models.functions import Params
from arithjax.models.hooks import NO_HOOKS, Hooks
from arithjax.models.ops import Ops
from arithjax.models.settings import TransformerSettings


class Normed(NamedTuple):
    """A norm's result before its scale and bias, which the next dense layer takes into its weights.

    They then get their gradients from that layer's, so that a frozen input needs none.
    """

    standard: Array
    scale: Array
    bias: Array | None

    def fold(self, dense: Params) -> Params:
        """The layer that does to `standard` what `dense` does to the norm's result."""
        folded = dense | {"kernel": self.scale[:, None] * dense["kernel"]}
        if self.bias is None:
            return folded
        shift = jnp.matmul(self.bias, dense["kernel"], precision="highest")
        return folded | {"bias": dense["bias"] + shift if "bias" in dense else shift}


class BuiltIn(nn.Module):
    """A layer of ours, with its stack's settings."""

    config: TransformerSettings
    ops: Ops = Ops()

    @nn.nowrap
    def initializer(self, *, embedding: bool = False) -> nn.initializers.Initializer:
        if self.config.initializer == "transformer_lens":
            return nn.initializers.normal(0.8 * self.config.d_model**-0.5)
        if embedding:
            return nn.initializers.normal(self.config.d_model**-0.5)
        return nn.initializers.xavier_uniform()

    @nn.nowrap
    def dense(self, features: int, name: str, *, biased: bool = True) -> "Dense":
        return Dense(self.config, self.ops, features, biased, name=name)


class Dense(BuiltIn):
    features: int = 0
    biased: bool = True

    @nn.compact
    def __call__(
        self, x: Array | Normed, *, tied: Array | None = None, wide: bool = False
    ) -> Array:
        """`tied` is a matrix to use in place of one of its own."""
        inputs = x.standard if isinstance(x, Normed) else x
        shape = inputs.shape[self.ops.axis], self.features
        params = {
            "kernel": self.param("kernel", self.initializer(), shape) if tied is None else tied
        }
        if self.biased and self.config.biases:
            params["bias"] = self.param("bias", nn.initializers.zeros, (self.features,))
        return self.ops.dense(
            x.fold(params) if isinstance(x, Normed) else params, inputs, wide=wide
        )


class Norm(BuiltIn):
    @nn.compact
    def __call__(self, x: Array, hooks: Hooks = NO_HOOKS, *, fold: bool = False) -> Array | Normed:
        ops, shape, centred = self.ops, (x.shape[self.ops.axis],), self.config.norm_type == "layer"
        scale = self.param("scale", nn.initializers.ones, shape)
        biased = centred and self.config.biases
        bias = self.param("bias", nn.initializers.zeros, shape) if biased else None
        standard = ops.standardize(x, centred=centred)
        if fold:
            return Normed(standard, scale, bias)
        y = standard * ops.by_feature(scale, x)
        return (y if bias is None else y + ops.by_feature(bias, x)).astype(x.dtype)


class Mlp(BuiltIn):
    @nn.compact
    def __call__(self, x: Array | Normed, hooks: Hooks = NO_HOOKS) -> Array:
        config = self.config
        # A gated MLP has no biases, as in Shazeer (2020).
        biased = not config.gated_mlp
        hidden = self.dense(config.d_mlp, "hidden", biased=biased)(x)
        if config.gated_mlp:
            gate = hooks("mlp_preactivation", self.dense(config.d_mlp, "gate", biased=biased)(x))
            units = self.ops.activate(config.activation, gate) * hooks("mlp_linear", hidden)
        else:
            units = self.ops.activate(config.activation, hooks("mlp_preactivation", hidden))
        return self.dense(config.d_model, "output", biased=biased)(hooks("mlp_units", units))


class Unembed(Dense):
    """`Dense`, to logits in float32."""

    def __call__(self, x: Array | Normed, table: Array) -> Array:  # type: ignore[override]
        return super().__call__(x, tied=table.T if self.config.tie_embeddings else None, wide=True)
