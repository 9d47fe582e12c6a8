"""Turns a user's edits into hooks. Each call traces them, so they see current Python state."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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


@dataclass(frozen=True)
class TracedEdit:
    """The static part of an edit. Which token, position or head it changes is an argument.

    Attributes:
      shape: that of the activation `name`, for one problem.
      at_token: whether it changes only the position that predicts one token of the answer.
      is_positionwise: whether each position's result depends on that position alone.
    """

    name: str
    shape: tuple[int, ...]
    at_token: bool
    is_positionwise: bool
    function: Frozen


class EditArrays(NamedTuple):
    """An edit's arrays, by problem. `position` is where the edited answer token is predicted."""

    position: Any
    values: tuple[Any, ...]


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
    edit: Edit,
    name: str,
    shape: tuple[int, ...],
    values: Sequence[np.ndarray],
    *,
    is_positionwise: bool,
) -> TracedEdit:
    """Runs `edit`'s function now, on one problem's activation `name` of `shape`."""
    at_token = edit.place is not None
    given = tuple(np.delete(shape, position_axis(name)).tolist()) if at_token else shape
    inputs = [jax.ShapeDtypeStruct(x.shape[2:], x.dtype) for x in values]
    with backend.pinned():
        activation = jax.ShapeDtypeStruct(given, jnp.float32)
        function = frozen(functools.partial(_edited, edit, name), activation, *inputs)
    return TracedEdit(name, shape, at_token, at_token or is_positionwise, function)


def hooks_for(
    keep: Sequence[str], edits: Sequence[TracedEdit], arrays: Sequence[EditArrays]
) -> Hooks:
    """Returns hooks that edit whole sequences and, where that is the same, positions or rows."""
    by_name: dict[str, list[tuple[TracedEdit, EditArrays]]] = {}
    for edit, own in zip(edits, arrays, strict=True):
        by_name.setdefault(edit.name, []).append((edit, own))

    on_sequences, on_positions, on_rows = {}, {}, {}
    for name, steps in by_name.items():
        on_sequences[name] = functools.partial(_on_sequences, steps)
        if all(edit.is_positionwise for edit, _ in steps):
            on_positions[name] = functools.partial(_on_positions, steps)
        if all(edit.at_token for edit, _ in steps):
            on_rows[name] = functools.partial(_on_rows, steps)
    return Hooks(keep, edits=on_sequences, position_edits=on_positions, row_edits=on_rows)


# One activation's edits, in the order in which they apply.
_Steps = Sequence[tuple[TracedEdit, EditArrays]]


def _on_sequences(steps: _Steps, activation: Array) -> Array:
    for edit, arrays in steps:
        activation = jax.vmap(functools.partial(_on_one_sequence, edit))(activation, arrays)
    return activation


def _on_one_sequence(edit: TracedEdit, activation: Array, arrays: EditArrays) -> Array:
    if not edit.at_token:
        return edit.function(activation, *arrays.values)
    axis = position_axis(edit.name)
    after = edit.function(jnp.take(activation, arrays.position, axis), *arrays.values)
    return jax.lax.dynamic_update_index_in_dim(activation, after, arrays.position, axis)


def _on_positions(steps: _Steps, positions: Array, activation: Array) -> Array:
    """Edits some positions (batch, position) as part of sequences that hold zeros elsewhere.
    The activation has its positions on its first axis after the batch."""
    shape = steps[0][0].shape
    where = jnp.arange(len(positions))[:, None], positions
    sequences = jnp.zeros((len(positions), *shape), activation.dtype).at[where].set(activation)
    return _on_sequences(steps, sequences)[where]


def _on_rows(steps: _Steps, rows: Rows, vectors: Array) -> Array:
    for edit, arrays in steps:
        values = [value[rows.example] for value in arrays.values]
        edited = jax.vmap(edit.function)(vectors, *values)
        is_at_token = rows.position == arrays.position[rows.example]
        vectors = jnp.where(is_at_token[:, None], edited, vectors)
    return vectors
