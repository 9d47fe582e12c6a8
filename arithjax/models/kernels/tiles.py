"""Computes attention in tiles, as FlashAttention does, and never stores all of the scores.

A *lane* is one head on one example. A tile holds the scores of a few lanes for one block of
queries, as (lane, key, query). A causal block meets only the keys up to its last query. The
gradient computes each tile again, from each query's logsumexp.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from arithjax.models.functions import MASK_VALUE
from arithjax.models.kernels.visibility import Visibility
from arithjax.models.precision import Precision, widen

# A lane with fewer scores or fewer queries than these gains nothing from tiles.
_FEWEST_SCORES = 6000
_FEWEST_QUERIES = 32
# A tile of this many scores stays in a CPU's second-level cache.
_SCORES_PER_TILE = 2**17
# Smaller blocks skip more of the masked half, and larger ones make better matmuls.
_QUERIES_PER_BLOCK = 96
# Each block is unrolled into the program, so this cap limits the time to compile.
_MOST_BLOCKS = 8
# A block's size is a multiple of a CPU's SIMD width.
_SIMD_WIDTH = 8


def pay_off(visibility: Visibility) -> bool:
    """Whether an attention is long enough for tiles. A step of decoding never is."""
    queries = len(visibility.query_positions)
    return queries >= _FEWEST_QUERIES and queries * visibility.key_count >= _FEWEST_SCORES


def attend(
    precision: Precision,
    q: Float[Array, "head channel query batch"],
    k: Float[Array, "head channel key batch"],
    v: Float[Array, "head channel key batch"],
    visibility: Visibility,
) -> Float[Array, "head channel query batch"]:
    heads, channels, queries, batch = q.shape

    def by_lane(x: Array) -> Float[Array, "lane channel position"]:
        return jnp.moveaxis(x, 3, 1).reshape(heads * batch, channels, -1)

    present = None if visibility.present is None else jnp.tile(visibility.present, (heads, 1))
    first_query = int(visibility.query_positions[0]) if visibility.causal else None
    tiling = _Tiling(precision, queries, visibility.key_count, first_query)
    mixed = _attend(tiling, _Lanes(by_lane(q), by_lane(k), by_lane(v), present))
    return jnp.moveaxis(mixed.reshape(heads, batch, channels, queries), 1, 3)


class _Lanes(NamedTuple):
    """Queries, keys and values as (lane, channel, position). `present` is (lane, position)."""

    q: Array
    k: Array
    v: Array
    present: Array | None


class _Block(NamedTuple):
    """Some queries, and the keys that any of them can see."""

    queries: slice
    keys: slice


@dataclass(frozen=True)
class _Tiling:
    """Splits the queries into blocks, and the lanes into groups.

    `first_query` is the position of the first query, or None if the attention is not causal.
    """

    precision: Precision
    query_count: int
    key_count: int
    first_query: int | None

    @property
    def blocks(self) -> list[_Block]:
        most = _QUERIES_PER_BLOCK
        if self.first_query is None:
            most = max(most, _SCORES_PER_TILE // self.key_count)
        count = min(math.ceil(self.query_count / most), _MOST_BLOCKS)
        size = math.ceil(self.query_count / count / _SIMD_WIDTH) * _SIMD_WIDTH
        blocks = []
        for start in range(0, self.query_count, size):
            stop = min(start + size, self.query_count)
            seen = self.key_count if self.first_query is None else self.first_query + stop
            blocks.append(_Block(slice(start, stop), slice(0, seen)))
        return blocks

    def in_groups(self, function: Callable[..., Any], lanes: _Lanes, *arrays: Array) -> Any:
        """Applies `function` to groups of lanes whose scores fit a CPU's second-level cache. An
        accelerator takes all lanes at once."""
        if self.precision.platform != "cpu":
            return function(lanes, *arrays)
        lane_count = len(lanes.q)
        scores_per_lane = self.blocks[0].queries.stop * self.blocks[-1].keys.stop
        most = max(_SCORES_PER_TILE // scores_per_lane, 1)
        size = max(n for n in range(1, most + 1) if lane_count % n == 0)
        groups = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), (lanes, *arrays))
        results = jax.lax.map(lambda group: function(*group), groups)
        return jax.tree.map(lambda x: x.reshape(lane_count, *x.shape[2:]), results)

    def scores(self, lanes: _Lanes, block: _Block) -> Float[Array, "lane key query"]:
        q = lanes.q[..., block.queries]
        k = lanes.k[..., block.keys]
        scores = self.precision.matmul("lck,lcq->lkq", k, q, wide=True) * q.shape[1] ** -0.5
        if self.first_query is not None:
            scores = jnp.where(_causal_mask(block, self.first_query), scores, MASK_VALUE)
        if lanes.present is not None:
            scores = jnp.where(lanes.present[:, block.keys, None], scores, MASK_VALUE)
        return scores


def _causal_mask(block: _Block, first_query: int) -> Bool[Array, "1 key query"]:
    key = jnp.arange(block.keys.stop)
    query = first_query + jnp.arange(block.queries.start, block.queries.stop)
    return key[None, :, None] <= query[None, None, :]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(tiling: _Tiling, lanes: _Lanes) -> Float[Array, "lane channel query"]:
    return _attend_forward(tiling, lanes)[0]


def _attend_forward(tiling: _Tiling, lanes: _Lanes) -> tuple[Array, tuple[_Lanes, Array, Array]]:
    mixed, logsumexp = tiling.in_groups(functools.partial(_mix, tiling), lanes)
    return tiling.precision.store(mixed), (lanes, mixed, logsumexp)


def _attend_backward(
    tiling: _Tiling, saved: tuple[_Lanes, Array, Array], grad: Array
) -> tuple[_Lanes]:
    return (tiling.in_groups(functools.partial(_gradients, tiling), *saved, grad),)


_attend.defvjp(_attend_forward, _attend_backward)


def _mix(
    tiling: _Tiling, lanes: _Lanes
) -> tuple[Float[Array, "lane channel query"], Float[Array, "lane 1 query"]]:
    """Returns the mixed values, and each query's logsumexp over its scores."""
    # With a channel of ones, the matmul that mixes the values also sums the weights.
    values = jnp.concatenate([lanes.v, jnp.ones_like(lanes.v[:, :1])], axis=1)
    mixed = []
    logsumexps = []
    for block in tiling.blocks:
        scores = tiling.scores(lanes, block)
        highest = scores.max(axis=1, keepdims=True)
        weights = jnp.exp(scores - highest)
        sums = tiling.precision.matmul("lck,lkq->lcq", values[..., block.keys], weights, wide=True)
        mixed.append(sums[:, :-1] / sums[:, -1:])
        logsumexps.append(highest + jnp.log(sums[:, -1:]))
    return jnp.concatenate(mixed, axis=2), jnp.concatenate(logsumexps, axis=2)


def _gradients(
    tiling: _Tiling, lanes: _Lanes, mixed: Array, logsumexp: Array, grad: Array
) -> _Lanes:
    """Returns the gradients of the queries, keys and values, given that of the mixed values.

    A query that can see no key gets a wrong pattern here. That is harmless, since such a query is
    padding, and its `grad` is zero.
    """
    matmul = functools.partial(tiling.precision.matmul, wide=True)
    q, k, v, _ = lanes
    # This is the mean of `pattern_grad` over the keys, weighted by the pattern.
    mean_grad = (widen(grad) * mixed).sum(axis=1, keepdims=True)
    q_grads = []
    # The keys' and values' gradients are summed as (lane, key, channel), so no tile is transposed.
    k_grad = jnp.zeros_like(widen(k).swapaxes(1, 2))
    v_grad = jnp.zeros_like(k_grad)
    for block in tiling.blocks:
        queries, keys = block
        pattern = jnp.exp(tiling.scores(lanes, block) - logsumexp[..., queries])
        pattern_grad = matmul("lck,lcq->lkq", v[..., keys], grad[..., queries])
        scores_grad = pattern * (pattern_grad - mean_grad[..., queries])
        q_grads.append(matmul("lck,lkq->lcq", k[..., keys], scores_grad))
        unseen_keys = (0, 0), (0, tiling.key_count - keys.stop), (0, 0)
        k_grad += jnp.pad(matmul("lkq,lcq->lkc", scores_grad, q[..., queries]), unseen_keys)
        v_grad += jnp.pad(matmul("lkq,lcq->lkc", pattern, grad[..., queries]), unseen_keys)
    scale = q.shape[1] ** -0.5
    q_grad = jnp.concatenate(q_grads, axis=2) * scale
    k_grad = k_grad.swapaxes(1, 2) * scale
    v_grad = v_grad.swapaxes(1, 2)
    return _Lanes(q_grad.astype(q.dtype), k_grad.astype(k.dtype), v_grad.astype(v.dtype), None)
