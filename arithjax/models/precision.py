"""The one matmul that the Flax model and every kernel share, at each `train.precision`.

In bfloat16, operands and stored activations are bfloat16. Weights and their gradients, sums inside
a matmul, norms, softmax and the loss are float32.
"""

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from arithjax.config.groups import PrecisionName

# On a CPU, narrower matmuls gain nothing from bfloat16, and take its rounded values in float32.
_FEWEST_FOR_BFLOAT16 = 32
# On a CPU, a scatter adds gradients into a table of this many entries sooner than a matmul does.
_FEWEST_FOR_SCATTER = 192


def widen(x: Array) -> Array:
    """`x` in float32 or better."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@dataclass(frozen=True)
class Precision:
    """`plain` is for the reference model: bare `jax.numpy`, with no gradient rule of ours."""

    name: PrecisionName = "float32"
    platform: str = "cpu"
    plain: bool = False

    @property
    def ambient(self) -> str:
        """What JAX calls it, for operands that are already of the right dtype."""
        return {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "default"}[self.name]

    @property
    def in_attention(self) -> "Precision":
        """The precision in which a kernel caches, compares and mixes its keys and values.

        On a CPU that is float32. A head's small matmuls gain nothing from bfloat16 there, and each
        write into a part of a bfloat16 array converts all of that array.
        """
        return replace(self, name="float32") if self.platform == "cpu" else self

    def store(self, x: Array) -> Array:
        """An activation in the dtype in which it is kept."""
        return x.astype(jnp.bfloat16) if self.name == "bfloat16" else x

    def matmul(self, spec: str, a: Array, b: Array, *, wide: bool = False) -> Array:
        """`jnp.einsum(spec, a, b)`, as a stored activation, or if `wide` in float32."""
        if self.plain:
            a, b = (widen(self.store(x)) for x in (a, b))
            product = jnp.einsum(spec, a, b, precision=self.ambient)
            return product if wide else self.store(product)
        if self.name == "bfloat16":
            return _matmul(self, spec, jnp.float32 if wide else jnp.bfloat16, a, b)
        return _matmul(self, spec, jnp.result_type(a, b), a, b)

    def look_up(
        self, table: Float[Array, "entry value"], index: Int[Array, "*rows summand"]
    ) -> Float[Array, "*rows value"]:
        """`table[index].sum(-2)`, unrounded. Its gradient is a matmul, where JAX's is a scatter,
        except for a large table on a CPU."""
        if self.plain:
            return table[index].sum(axis=-2)
        rows = _look_up(self, table, index.reshape(-1, index.shape[-1]))
        return rows.reshape(*index.shape[:-1], -1)


FLOAT32, PLAIN = Precision(), Precision(plain=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _matmul(precision: Precision, spec: str, dtype: Any, a: Array, b: Array) -> Array:
    if precision.platform == "cpu":
        return _on_cpu(precision, spec, a, b).astype(dtype)
    # The sums are float32, and are rounded as they are written.
    a, b = precision.store(a), precision.store(b)
    return jnp.einsum(spec, a, b, precision=precision.ambient, preferred_element_type=dtype)


def _matmul_backward(
    precision: Precision, spec: str, _: Any, operands: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """JAX's own rule would round the weights' gradients to bfloat16."""
    (a, b), (left, right, result) = operands, re.findall(r"\w+", spec)
    return (
        _matmul(precision, f"{result},{right}->{left}", a.dtype, grad, b),
        _matmul(precision, f"{left},{result}->{right}", b.dtype, a, grad),
    )


_matmul.defvjp(lambda *arguments: (_matmul(*arguments), arguments[-2:]), _matmul_backward)


def _on_cpu(precision: Precision, spec: str, a: Array, b: Array) -> Array:
    """XLA's fast library wants batch axes first, and the left operand summed along its last axis.
    Any other matmul runs at half the speed, or in bfloat16 not at all."""
    left, right, result = re.findall(r"\w+", spec)
    batch = "".join(axis for axis in result if axis in left and axis in right)
    if result.strip(batch)[0] not in left:
        a, b, left, right = b, a, right, left
    summed = "".join(axis for axis in left if axis not in result)
    rows, columns = ("".join(x for x in axes if x not in batch + summed) for axes in (left, right))
    first = batch + rows + summed
    second = batch + (columns + summed if right[-1] in summed else summed + columns)

    def arranged(x: Array, axes: str, wanted: str) -> Array:
        if axes == wanted:
            return precision.store(x)
        # XLA would fold a bare transpose back into the matmul, and widen what had been rounded.
        return materialize(_transpose(widen(x), axes, wanted), precision)

    a, b = arranged(a, left, first), arranged(b, right, second)
    if batch or min(*a.shape[-2:], *b.shape[-2:]) < _FEWEST_FOR_BFLOAT16:
        a, b = widen(a), widen(b)
    wide, made = jnp.promote_types(a.dtype, jnp.float32), batch + rows + columns
    # `jnp.einsum` would do, but takes several times as long to trace.
    pairs: Any = [
        [tuple(map(axes.index, x)) for axes in (first, second)] for x in (sorted(summed), batch)
    ]
    product = jax.lax.dot_general(a, b, pairs, preferred_element_type=wide)
    # A later transpose would otherwise swap the operands.
    return _transpose(jax.lax.optimization_barrier(product), made, result)


def materialize(x: Array, precision: Precision) -> Array:
    """Makes XLA write `x` out in its present order of axes, and returns it as a stored activation.
    A flat array leaves XLA no layout to choose."""
    return precision.store(jax.lax.optimization_barrier(x.ravel())).reshape(x.shape)


def _transpose(x: Array, axes: str, wanted: str) -> Array:
    return jax.lax.transpose(x, tuple(map(axes.index, wanted)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _look_up(precision: Precision, table: Array, index: Array) -> Array:
    return functools.reduce(jnp.add, (table.at[x].get(mode="promise_in_bounds") for x in index.T))


def _look_up_backward(
    precision: Precision, saved: tuple[Array, Array], grad: Array
) -> tuple[Array, None]:
    table, index = saved
    if precision.platform == "cpu" and len(table) >= _FEWEST_FOR_SCATTER:
        by_summand = jnp.broadcast_to(widen(grad)[:, None], (*index.shape, grad.shape[1]))
        sums = jnp.zeros_like(widen(table)).at[index].add(by_summand, mode="promise_in_bounds")
        return sums.astype(table.dtype), None
    one_hot = jax.nn.one_hot(index, len(table), axis=0, dtype=grad.dtype).sum(axis=2)
    return precision.matmul("er,rv->ev", one_hot, grad, wide=True).astype(table.dtype), None


_look_up.defvjp(lambda *arguments: (_look_up(*arguments), arguments[1:]), _look_up_backward)
