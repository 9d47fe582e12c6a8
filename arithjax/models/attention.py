"""The Flax model's attention: the reference for every kernel's."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from arithjax.models.functions import MASK_VALUE, rotate
from arithjax.models.hooks import Hooks
from arithjax.models.layers import BuiltIn


class Attention(BuiltIn):
    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch query model"],
        hooks: Hooks,
        mask: Bool[Array, "#batch #query #key"],
        memory: Float[Array, "batch key source"] | None = None,
        changes: Mapping[str, Float[Array, "batch _ head model"]] | None = None,
    ) -> Float[Array, "batch query model"]:
        """`changes` are to what each head's query, key or value reads."""
        width, heads, matmul = self.config.d_model, self.config.n_heads, self.ops.precision.matmul

        def project(inputs: Array, name: str) -> Array:
            dense = self.dense(width, name)
            projected = dense(inputs).reshape(*inputs.shape[:2], heads, -1)
            if changes and name in changes:
                kernel = dense.variables["params"]["kernel"].reshape(inputs.shape[2], heads, -1)
                projected += matmul("bphm,mhd->bphd", changes[name], kernel).astype(projected.dtype)
            return hooks(name, projected)

        source = x if memory is None else memory
        query, key, value = project(x, "query"), project(source, "key"), project(source, "value")
        if memory is None:
            where = np.arange(x.shape[1]), x.shape[1], (1, 3)
            query, key = rotate(self.config, query, *where), rotate(self.config, key, *where)
        scores = matmul("bqhd,bkhd->bhqk", query, key, wide=True) * (width // heads) ** -0.5
        scores = jnp.where(mask[:, None], hooks("scores", scores), MASK_VALUE)
        pattern = hooks("pattern", nn.softmax(scores))
        mixed = hooks("head_mix", matmul("bhqk,bkhd->bqhd", pattern, value))

        output = self.dense(width, "output")
        update = output(mixed.reshape(x.shape))
        if not hooks.wants("head_output"):
            return update
        kernel = output.variables["params"]["kernel"].reshape(heads, -1, width)
        written = matmul("bqhd,hdm->bqhm", mixed, kernel, wide=True)
        return (update + (hooks("head_output", written) - written).sum(axis=2)).astype(x.dtype)
