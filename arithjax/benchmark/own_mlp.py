"""The built-in MLP as a user would write it, to time what replacing a part costs."""

import flax.linen as nn
from jaxtyping import Array

from arithjax.models.hooks import Hooks
from arithjax.models.transformer import Transformer


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Array, hooks: Hooks) -> Array:
        units = hooks("mlp_units", nn.relu(nn.Dense(self.width)(x)))
        return nn.Dense(x.shape[-1])(units)


class OwnMlp(Transformer):
    name = "benchmark_mlp"

    def mlp(self) -> nn.Module:
        return Mlp(self.d_mlp)
