"""Activations as users get them: as they were while the model decoded, and with padding masked."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from arithjax.decoders import Decoder
from arithjax.models.hooks import is_of_source, key_axis, position_axis
from arithjax.objectives import Decoded
from arithjax.run.queries import Batch, Observe, Observed
from arithjax.tasks.tokens import MASK

# Gives a query's result for every seed.
Ask = Callable[[Observe, Batch], Observed]


def as_given(ask: Ask, query: Observe, batch: Batch) -> list[np.ndarray]:
    return _masked(ask(query, batch), query, batch)


def as_decoded(
    ask: Ask, query: Observe, batch: Batch, decode: Callable[..., Decoded], decoder: Decoder | None
) -> list[np.ndarray]:
    """`decode` takes `max_passes`."""
    layout, decoded = query.network.layout, decode()
    if layout.causal:
        # A seed that has diverged emits <mask>, which a causal model may not have.
        answer = np.minimum(decoded.answer, layout.vocab_size - 1)
        return as_given(ask, query, batch._replace(answer=answer))

    def read_by(index: Any) -> np.ndarray:
        """The answers that went into that pass, which may differ by problem."""
        answer = np.where(decoded.order < index, decoded.answer, layout.spec.vocabulary[MASK])
        if decoder and type(decoder).remask is not Decoder.remask:
            # The order has no record of a token that was masked again.
            for one in np.unique(index):
                answer = np.where(index == one, decode(max_passes=one).answer, answer)
        return answer.astype(np.int32)

    whole = dataclasses.replace(query, pooled=False)
    observed = _as_unmasked(ask, whole, batch, decoded, read_by)
    if not query.pooled:
        return _masked(observed, query, batch)
    counted = observed.counted

    def pooled(name: str, x: np.ndarray) -> np.ndarray:
        axis = 2 + position_axis(name)
        return x.mean(axis, where=_along(counted, axis, x))

    return list(map(pooled, query.names, observed.values))


def _as_unmasked(
    ask: Ask, query: Observe, batch: Batch, decoded: Decoded, read_by: Callable[[Any], np.ndarray]
) -> Observed:
    """Each answer position at the pass that last filled it, and all others at the first."""
    layout = query.network.layout

    def before(step: Any) -> Observed:
        return ask(query, batch._replace(answer=read_by(step)))

    filled_at = np.zeros((*decoded.order.shape[:2], layout.length), int)
    filled_at[..., layout.answer_positions] = decoded.order
    laid_out = np.arange(layout.length) + layout.shift(batch.prompt)[..., None]
    filled_at = np.take_along_axis(filled_at, laid_out % layout.length, axis=2)
    if batch.position is not None:
        return before(np.take_along_axis(filled_at, batch.position[..., None], axis=2))

    first = before(0)
    for step in range(1, decoded.order.max() + 1):
        for name, whole, part in zip(query.names, first.values, before(step).values, strict=True):
            axis = 2 + position_axis(name)
            if whole.shape[axis : axis + 1] == (layout.length,):
                whole, part = (np.moveaxis(x, axis, 2) for x in (whole, part))
                whole[filled_at == step] = part[filled_at == step]
    return first


def _masked(observed: Observed, query: Observe, batch: Batch) -> list[np.ndarray]:
    """Where there is padding, masked arrays that hold zeros there."""

    def masked(name: str, x: np.ndarray) -> np.ndarray:
        padding, axis = observed.padding[is_of_source(name)], 2 + position_axis(name)
        if batch.position is not None:
            at = np.take_along_axis(padding, batch.position[..., None], axis=2)
            mask = _along(at, 2, x)
        else:
            mask = _along(padding, axis, x)
        # A pattern gives padding no weight, but scores come before that mask.
        if name.endswith("scores") and (keys := key_axis(name)):
            of_keys = _padding_of_keys(name, observed)
            mask = mask | _along(of_keys, 2 + keys - (batch.position is not None), x)
        if not mask.any():
            return x
        return np.ma.masked_array(np.where(mask, 0, x), np.broadcast_to(mask, x.shape).copy())

    if not observed.padding:
        return observed.values
    return list(map(masked, query.names, observed.values))


def _padding_of_keys(name: str, observed: Observed) -> np.ndarray:
    return observed.padding[is_of_source(name) or name.endswith("cross_scores")]


def _along(padding: np.ndarray, axis: int, x: np.ndarray) -> np.ndarray:
    """`padding` (seed, problem, position), to broadcast against `x` with its positions at `axis`.
    A user's activation need not have any."""
    if axis >= x.ndim or padding.shape[2] not in (1, x.shape[axis]):
        return np.zeros((), bool)
    return np.expand_dims(padding, [other for other in range(2, x.ndim) if other != axis])
