"""Interventions: pure functions on named activations, for `edits=` of a `Run`'s methods."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpy.typing import NDArray

from arithjax.errors import InputError
from arithjax.tasks.tokens import Place, place_of

__all__ = [
    "Edit",
    "ablate_head",
    "ablate_mean",
    "add_direction",
    "interchange",
    "patch",
    "project_out",
]

# One or several, from 0 or negative from the end. None is all.
Indices = int | Iterable[int] | None


@dataclass(frozen=True, eq=False)
class Edit:
    """Replaces the activation `name` by `function(activation, *values)`.

    Attributes:
      function: written in `jax.numpy`, for one seed and one problem.
      values: arrays with a seed axis and a problem axis first; either may have length 1.
      digit, slot: if one is given, only the position that predicts that token of the answer is
        changed. The function then gets no position axis.
      position, head: if given, only these are changed: an index, or several. The function still
        gets them all. A pattern's position is its query's.

    The function is run again at every call, so it may read a loop variable or any other state. It
    is compiled again only if it then computes something else.

    Example:
      >>> silence = arithjax.edits.Edit("mlp_units", lambda units: units.at[:, :8].set(0))
      >>> bool(run.activations("1+2", "mlp_units", edits=silence)["mlp_units"][..., :8].any())
      False
    """

    name: str
    function: Callable[..., Array]
    values: tuple[NDArray[Any], ...] = ()
    digit: int | None = None
    position: Indices = None
    head: Indices = None
    slot: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # Copies, so that an edit does not follow later changes to what it was made from.
        vars(self)["values"] = tuple(map(np.array, self.values))

    @property
    def place(self) -> Place | None:
        return place_of(self.digit, self.slot)


class Positionwise(Edit):
    """An edit whose result at a position depends on that position alone. Decoding can then keep
    the keys and values of earlier positions."""


@dataclass(frozen=True, eq=False)
class Patch(Positionwise):
    """What `patch` gives. Its `values` are the activation and, if it has padding, where not."""

    every_step: bool = False


def ablate_head(
    head: int,
    name: str = "head_output",
    *,
    digit: int | None = None,
    slot: int | None = None,
    position: Indices = None,
) -> Edit:
    """Zeroes what a head writes.

    Args:
      head: its index, from 0.
      name: picks the layer, as in "layer_1.head_output".
      digit, slot, position: as for `Edit`.

    Example:
      >>> run.predict("15+27", edits=arithjax.edits.ablate_head(0)).shape
      (2, 1)
    """
    if not name.endswith("head_output") or not isinstance(head, int | np.integer) or head < 0:
        raise InputError("ablate_head takes a head's index from 0, and a name in 'head_output'.")
    return Positionwise(name, jnp.zeros_like, (), digit, position, head, slot=slot)


def ablate_mean(
    name: str,
    activations: ArrayLike,
    *,
    digit: int | None = None,
    slot: int | None = None,
    position: Indices = None,
    head: Indices = None,
) -> Edit:
    """Puts in an activation's mean over some problems, for each seed and position. Padding does
    not count.

    Args:
      name: the activation.
      activations: (seed, problem, ...), from `Run.activations` with the same name, digit or slot.
      digit, slot, position, head: as for `Edit`.

    Example:
      >>> usual = run.activations(run.held_out, "head_mix")["head_mix"]
      >>> run.predict("15+27", edits=arithjax.edits.ablate_mean("head_mix", usual, head=1)).shape
      (2, 1)
    """
    mean = np.asanyarray(activations).mean(axis=1, keepdims=True, dtype=np.float32)
    return patch(name, mean, digit=digit, slot=slot, position=position, head=head, every_step=True)


def patch(
    name: str,
    activation: ArrayLike,
    *,
    digit: int | None = None,
    slot: int | None = None,
    position: Indices = None,
    head: Indices = None,
    every_step: bool = False,
) -> Edit:
    """Puts in what `Run.activations` gave for other problems.

    Args:
      name: the activation.
      activation: (seed, problem, ...), taken with the same name, digit or slot.
      digit, slot, position, head: as for `Edit`.
      every_step: for masked diffusion, allows an activation that later attention reads. That has
        another value at every step of decoding, and is then held at this one.

    Example:
      >>> own = run.activations("15+27", "post_mlp")["post_mlp"]
      >>> patched = run.predict("15+27", edits=arithjax.edits.patch("post_mlp", own))
      >>> bool((patched == run.predict("15+27")).all())
      True
    """
    given: Any = np.ma.asarray(activation)
    values = (given.data, ~given.mask) if np.ma.is_masked(given) else (given.data,)
    return Patch(name, _replace, values, digit, position, head, every_step, slot=slot)


def project_out(
    name: str,
    direction: ArrayLike,
    *,
    digit: int | None = None,
    slot: int | None = None,
    position: Indices = None,
    head: Indices = None,
) -> Edit:
    """Removes the component along a direction.

    Args:
      name: the activation.
      direction: (width,), (seed, width) or (seed, problem, width), of any length.
      digit, slot, position, head: as for `Edit`.

    Example:
      >>> edit = arithjax.edits.project_out("final", np.eye(16)[3])
      >>> bool(run.activations("1+2", "final", edits=edit)["final"][..., 3].any())
      False
    """
    values = (_per_problem(direction),)
    return Positionwise(name, _project_out, values, digit, position, head, slot=slot)


def add_direction(
    name: str,
    direction: ArrayLike,
    *,
    digit: int | None = None,
    slot: int | None = None,
    position: Indices = None,
    head: Indices = None,
) -> Edit:
    """Adds a vector.

    Args:
      name: the activation.
      direction: (width,), (seed, width) or (seed, problem, width).
      digit, slot, position, head: as for `Edit`.

    Example:
      >>> sevens = arithjax.edits.add_direction("logits", 100 * np.eye(16)[7])
      >>> run.predict("1+2", edits=sevens).tolist()
      [['77777777'], ['77777777']]
    """
    values = (_per_problem(direction),)
    return Positionwise(name, _add, values, digit, position, head, slot=slot)


def interchange(
    name: str,
    activation: ArrayLike,
    directions: ArrayLike,
    *,
    digit: int | None = None,
    slot: int | None = None,
    position: Indices = None,
) -> Edit:
    """Takes a subspace's part from other problems' activation, and keeps the rest.

    Args:
      name: the activation.
      activation: as for `patch`.
      directions: orthonormal rows (seed, dimension, width), such as the analysis of this name
        finds. Where there are heads, a row runs over all of them.
      digit, slot, position: as for `Edit`.

    Example:
      >>> other = run.activations("19+23", "post_mlp", digit=2)["post_mlp"]
      >>> edit = arithjax.edits.interchange("post_mlp", other, np.eye(16)[None, :3], digit=2)
      >>> mixed = run.activations("1+2", "post_mlp", digit=2, edits=edit)["post_mlp"]
      >>> np.isclose(mixed, other).sum(axis=2).tolist()
      [[3], [3]]
    """
    rows = np.asarray(directions, np.float32)
    gram = rows @ rows.swapaxes(1, 2) if rows.ndim == 3 else None
    if gram is None or not np.allclose(gram @ gram, gram, atol=1e-3):
        raise InputError("directions must be orthonormal rows, of shape (seed, dimension, width).")
    values = rows[:, None], *patch(name, activation).values
    return Edit(name, _swap, values, digit, position, slot=slot)


def _swap(activation: Array, directions: Array, *other: Array) -> Array:
    if (width := directions.shape[1]) not in (
        activation.shape[-1],
        math.prod(activation.shape[-2:]),
    ):
        raise InputError(f"The directions have {width} entries, not {activation.shape[-1]}.")
    change = (_replace(activation, *other) - activation).reshape(-1, width)
    return activation + (change @ directions.T @ directions).reshape(activation.shape)


def _per_problem(direction: ArrayLike) -> NDArray[np.float32]:
    direction = np.asarray(direction, np.float32)
    if not 1 <= direction.ndim <= 3:
        raise InputError("A direction is (width,), (seed, width) or (seed, problem, width).")
    return np.expand_dims(direction, tuple(range(direction.ndim - 1, 2)))


def _replace(activation: Array, other: Array, known: Array | None = None) -> Array:
    if other.shape != activation.shape:
        raise InputError(
            f"The patch has shape {other.shape} for each seed and problem, not "
            f"{activation.shape}. Take it with the same name and digit."
        )
    return other if known is None else jnp.where(known, other, activation)


def _project_out(activation: Array, direction: Array) -> Array:
    direction = _along(activation, direction)
    length = jnp.square(direction).sum()
    component = (activation * direction).sum(axis=-1, keepdims=True)
    return activation - component * direction / jnp.where(length > 0, length, 1)


def _add(activation: Array, direction: Array) -> Array:
    return activation + _along(activation, direction)


def _along(activation: Array, direction: Array) -> Array:
    if direction.shape != activation.shape[-1:]:
        raise InputError(f"The direction has {len(direction)} entries, not {activation.shape[-1]}.")
    return jnp.expand_dims(direction, range(activation.ndim - 1))
