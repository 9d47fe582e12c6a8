"""The one matmul that the Flax model and every kernel share, at each `train.precision`.

In bfloat16, operands and stored activations are bfloat16. Weights and their gradients, sums inside
a matmul, norms, softmax and the loss are float32.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from arithjax.config.schema import PrecisionName


def widen(x: Array) -> Array:
    """`x` in float32 or better."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@dataclass(frozen=True)
class Precision:
    name: PrecisionName = "float32"
    platform: str = "cpu"

    @property
    def ambient(self) -> str:
        """What JAX calls it, for operands that are already of the right dtype."""
        return {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "default"}[self.name]

    def store(self, x: Array) -> Array:
        """An activation in the dtype in which it is kept."""
        return x.astype(jnp.bfloat16) if self.name == "bfloat16" else x

    def matmul(self, spec: str, a: Array, b: Array, *, wide: bool = False) -> Array:
        """`jnp.einsum(spec, a, b)`, as a stored activation, or if `wide` in float32."""
        if self.name == "bfloat16":
            return _mixed(self, spec, jnp.float32 if wide else jnp.bfloat16, a, b)
        return jnp.einsum(spec, a, b, precision=self.ambient)

    def look_up(
        self, table: Float[Array, "entry value"], index: Int[Array, "*rows summand"]
    ) -> Float[Array, "*rows value"]:
        """`table[index].sum(-2)`, unrounded. Its gradient is a matmul, where JAX's is a scatter."""
        return _look_up(self, table, index.reshape(-1, index.shape[-1])).reshape(
            *index.shape[:-1], -1
        )

    def _dot(self, spec: str, dtype: Any, a: Array, b: Array) -> Array:
        # A GPU rounds its float32 sums as it writes them. The CPU's fast library only writes them
        # whole.
        written = jnp.float32 if self.platform == "cpu" else dtype
        product = jnp.einsum(spec, a, b, precision="default", preferred_element_type=written)
        return product.astype(dtype)


FLOAT32 = Precision()


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _mixed(precision: Precision, spec: str, dtype: Any, a: Array, b: Array) -> Array:
    return precision._dot(spec, dtype, precision.store(a), precision.store(b))


def _mixed_backward(
    precision: Precision, spec: str, _: Any, operands: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """JAX's own rule would round the weights' gradients to bfloat16."""
    (a, b), (left, right, result) = operands, spec.replace("->", ",").split(",")
    return (
        _mixed(precision, f"{result},{right}->{left}", a.dtype, grad, b),
        _mixed(precision, f"{left},{result}->{right}", b.dtype, a, grad),
    )


_mixed.defvjp(lambda *arguments: (_mixed(*arguments), arguments[-2:]), _mixed_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _look_up(precision: Precision, table: Array, index: Array) -> Array:
    return functools.reduce(jnp.add, (table.at[x].get(mode="promise_in_bounds") for x in index.T))


def _look_up_backward(
    precision: Precision, saved: tuple[Array, Array], grad: Array
) -> tuple[Array, None]:
    table, index = saved
    one_hot = jax.nn.one_hot(index, len(table), axis=0, dtype=grad.dtype).sum(axis=2)
    return precision.matmul("er,rv->ev", one_hot, grad, wide=True).astype(table.dtype), None


_look_up.defvjp(lambda *arguments: (_look_up(*arguments), arguments[1:]), _look_up_backward)
