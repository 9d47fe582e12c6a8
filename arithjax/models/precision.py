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

# On a CPU, bfloat16 is no faster if a matrix has a side shorter than this. Such a matmul rounds its
# operands to bfloat16, and multiplies them in float32.
_MIN_BFLOAT16_SIDE = 32
# On a CPU, a scatter beats a matmul for the gradient of a table with at least this many rows.
_MIN_SCATTER_ROWS = 192


def widen(x: Array) -> Array:
    """Returns `x` in float32, or in its own dtype if that is wider."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@dataclass(frozen=True)
class Precision:
    """Chooses the dtypes and the form of matmul for a platform.

    With `plain`, it uses bare `jax.numpy` and JAX's own gradients, as the reference model does.
    """

    name: PrecisionName = "float32"
    platform: str = "cpu"
    plain: bool = False

    @property
    def jax_precision(self) -> str:
        """Returns the `precision` argument for JAX's matmuls. The caller casts the operands."""
        return {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "default"}[self.name]

    @property
    def in_attention(self) -> "Precision":
        """Returns the precision of attention's two matmuls, and of the cache of keys and values.

        On a CPU that is float32. A head's small matmuls gain nothing from bfloat16 there, and each
        write into a part of a bfloat16 array converts all of that array.
        """
        return replace(self, name="float32") if self.platform == "cpu" else self

    def store(self, x: Array) -> Array:
        """Casts an activation to the dtype in which it is stored."""
        return x.astype(jnp.bfloat16) if self.name == "bfloat16" else x

    def matmul(self, spec: str, a: Array, b: Array, *, wide: bool = False) -> Array:
        """Returns `jnp.einsum(spec, a, b)`, as a stored activation, or if `wide` in float32."""
        if self.plain:
            a, b = (widen(self.store(x)) for x in (a, b))
            product = jnp.einsum(spec, a, b, precision=self.jax_precision)
            return product if wide else self.store(product)
        if self.name == "bfloat16":
            return _matmul(self, spec, jnp.float32 if wide else jnp.bfloat16, a, b)
        return _matmul(self, spec, jnp.result_type(a, b), a, b)

    def look_up(
        self, table: Float[Array, "entry value"], index: Int[Array, "*rows summand"]
    ) -> Float[Array, "*rows value"]:
        """Returns `table[index].sum(-2)`, without rounding. The gradient is a one-hot matmul, or a
        scatter for a large table on a CPU."""
        if self.plain:
            return table[index].sum(axis=-2)
        rows = _look_up(self, table, index.reshape(-1, index.shape[-1]))
        return rows.reshape(*index.shape[:-1], -1)


FLOAT32, PLAIN = Precision(), Precision(plain=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _matmul(precision: Precision, spec: str, dtype: Any, a: Array, b: Array) -> Array:
    if precision.platform == "cpu":
        return _cpu_matmul(precision, spec, a, b).astype(dtype)
    # The matmul accumulates in float32, and rounds its output to `dtype`.
    a, b = precision.store(a), precision.store(b)
    return jnp.einsum(spec, a, b, precision=precision.jax_precision, preferred_element_type=dtype)


def _matmul_backward(
    precision: Precision, spec: str, _: Any, operands: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """Returns each gradient in its operand's dtype. JAX's own rule would round the weights'
    gradients to bfloat16."""
    (a, b), (left, right, result) = operands, re.findall(r"\w+", spec)
    return (
        _matmul(precision, f"{result},{right}->{left}", a.dtype, grad, b),
        _matmul(precision, f"{left},{result}->{right}", b.dtype, a, grad),
    )


_matmul.defvjp(lambda *arguments: (_matmul(*arguments), arguments[-2:]), _matmul_backward)


def _cpu_matmul(precision: Precision, spec: str, a: Array, b: Array) -> Array:
    """Computes the einsum in the layout that YNNPACK, XLA's matmul library for CPUs, needs.

    The batch axes come first, and the left operand's summed axes last. Any other layout runs at
    half the speed, and never uses the processor's bfloat16 instructions.
    """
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
        # The transpose is written out in float32, and rounded afterwards. Otherwise XLA would fold
        # it into the matmul, and convert the rounded operand back to float32.
        return materialize(_transpose(widen(x), axes, wanted), precision)

    a, b = arranged(a, left, first), arranged(b, right, second)
    if batch or min(*a.shape[-2:], *b.shape[-2:]) < _MIN_BFLOAT16_SIDE:
        a, b = widen(a), widen(b)
    sum_dtype = jnp.promote_types(a.dtype, jnp.float32)
    product_axes = batch + rows + columns
    # `jnp.einsum` would do, but takes several times as long to trace.
    dimension_numbers: Any = [
        [tuple(map(axes.index, x)) for axes in (first, second)] for x in (sorted(summed), batch)
    ]
    product = jax.lax.dot_general(a, b, dimension_numbers, preferred_element_type=sum_dtype)
    # Without the barrier, XLA would absorb the transpose by swapping the matmul's operands.
    return _transpose(jax.lax.optimization_barrier(product), product_axes, result)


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
    if precision.platform == "cpu" and len(table) >= _MIN_SCATTER_ROWS:
        by_summand = jnp.broadcast_to(widen(grad)[:, None], (*index.shape, grad.shape[1]))
        sums = jnp.zeros_like(widen(table)).at[index].add(by_summand, mode="promise_in_bounds")
        return sums.astype(table.dtype), None
    one_hot = jax.nn.one_hot(index, len(table), axis=0, dtype=grad.dtype).sum(axis=2)
    return precision.matmul("er,rv->ev", one_hot, grad, wide=True).astype(table.dtype), None


_look_up.defvjp(lambda *arguments: (_look_up(*arguments), arguments[1:]), _look_up_backward)
