"""Turns a user's edits into hooks, as they behave at the time of the call."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax import backend
from arithjax.config.fields import coerce
from arithjax.edits import Edit, Indices
from arithjax.errors import InputError
from arithjax.models.hooks import Hooks, Rows, head_axis, position_axis
from arithjax.programs import Frozen, frozen
from arithjax.tasks.tokens import Place


@dataclass(frozen=True)
class TracedEdit:
    name: str
    place: Place | None
    function: Frozen


def confined(edit: Edit, name: str, shape: tuple[int, ...]) -> Edit:
    """`edit`, with its positions and heads as a mask among its values, so that a loop over them
    compiles once."""
    if edit.position is None and edit.head is None:
        return edit
    if edit.position is not None and edit.place:
        raise InputError(f"The edit of {name} takes a {edit.place.kind} or a position, not both.")
    mask = np.ones([1] * len(shape), bool)
    for kind, axis in ("position", position_axis(name)), ("head", head_axis(name)):
        if (indices := getattr(edit, kind)) is None:
            continue
        if axis is None or axis >= len(shape):
            raise InputError(f"{name} has no {kind}s: leave `{kind}` out.")
        others = [other for other in range(len(shape)) if other != axis]
        mask = mask & np.expand_dims(_chosen(indices, shape[axis], kind), others)
    if edit.place:
        mask = mask.squeeze(position_axis(name))

    def function(before: Array, mask: Array, *values: Array) -> Array:
        return jnp.where(mask, _edited(edit, name, before, *values), before)

    return Edit(edit.name, function, (mask[None, None], *edit.values), edit.digit, slot=edit.slot)


def _chosen(indices: Indices, count: int, kind: str) -> np.ndarray:
    chosen = np.zeros(count, bool)
    for index in coerce(indices, tuple[int, ...], kind):
        if not -count <= index < count:
            raise InputError(
                f"There is no {kind} {index}: this layer has {kind}s 0 to {count - 1}."
            )
        chosen[index] = True
    return chosen


def _edited(edit: Edit, name: str, before: Array, *values: Array) -> Array:
    after = jnp.asarray(edit.function(before, *values), before.dtype)
    if after.shape != before.shape:
        raise InputError(f"The edit of {name} gave shape {after.shape}, not {before.shape}.")
    return after


def trace(
    edit: Edit, name: str, shape: tuple[int, ...], values: Sequence[np.ndarray]
) -> TracedEdit:
    """Runs `edit`'s function now, on one problem's activation `name` of `shape`."""
    if edit.place:
        shape = tuple(np.delete(shape, position_axis(name)).tolist())

    canonical = jax.dtypes.canonicalize_dtype
    with backend.pinned():
        inputs = [jax.ShapeDtypeStruct(x.shape[2:], canonical(x.dtype)) for x in values]
        own = jax.ShapeDtypeStruct(shape, jnp.float32)
        function = frozen(functools.partial(_edited, edit, name), own, *inputs)
    return TracedEdit(name, edit.place, function)


def hooks_for(
    keep: Sequence[str],
    edits: Sequence[TracedEdit],
    values: Sequence[tuple[Array, ...]],
    positions: dict[Place, Array],
) -> Hooks:
    """`values` has each edit's arrays, and `positions[place]` predicts that token, by problem."""

    def edits_of(name: str) -> list[tuple[TracedEdit, tuple[Array, ...]]]:
        return [pair for pair in zip(edits, values, strict=True) if pair[0].name == name]

    def on_sequences(name: str, activation: Array) -> Array:
        for edit, own in edits_of(name):
            position = None if edit.place is None else positions[edit.place]
            activation = jax.vmap(functools.partial(_apply_at, edit))(activation, position, own)
        return activation

    def on_rows(name: str, rows: Rows, vectors: Array) -> Array:
        for edit, own in edits_of(name):
            assert edit.place
            edited = jax.vmap(edit.function)(vectors, *(value[rows.example] for value in own))
            at_place = rows.position == positions[edit.place][rows.example]
            vectors = jnp.where(at_place[:, None], edited, vectors)
        return vectors

    names = {edit.name for edit in edits}
    at_places = names - {edit.name for edit in edits if edit.place is None}
    return Hooks(
        keep,
        {name: functools.partial(on_sequences, name) for name in names},
        {name: functools.partial(on_rows, name) for name in at_places},
    )


def _apply_at(edit: TracedEdit, activation: Array, position: Array | None, values: tuple) -> Array:
    if position is None:
        return edit.function(activation, *values)
    axis = position_axis(edit.name)
    after = edit.function(jnp.take(activation, position, axis), *values)
    return jax.lax.dynamic_update_index_in_dim(activation, after, position, axis)
