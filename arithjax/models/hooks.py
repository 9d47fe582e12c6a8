"""Named activations: the points at which a forward pass can be read and edited."""

import collections
import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax.errors import InputError
from arithjax.models.precision import widen


class Rows(NamedTuple):
    """The (example, position) pairs that are wanted of a batch."""

    example: Array | NDArray[np.integer]
    position: Array | NDArray[np.integer]


@dataclass(frozen=True)
class Hooks:
    """Passed through a model, which calls it on each named activation. Whatever the precision,
    activations are edited and recorded in float32.

    Attributes:
      keep: names to record in `seen`; None records all.
      edits: for a name, a pure function that gives the activation to go on with.
      position_edits: those of `edits` that treat each position on its own, as functions of some
        positions (batch, position) and the activation there (batch, position, ...).
      row_edits: those of `edits` that change one position of each example, as functions of some
        rows and their vectors.
      repeated: names that the model uses more than once. They become pass_0.NAME, pass_1.NAME, ...
      calls: how often each name has been used so far.
      ignored: full names that pass unseen.
      key: in training, for dropout and the random start of position ids.
    """

    keep: Collection[str] | None = ()
    edits: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    position_edits: Mapping[str, Callable[[Array, Array], Array]] = field(default_factory=dict)
    row_edits: Mapping[str, Callable[[Rows, Array], Array]] = field(default_factory=dict)
    seen: dict[str, Array] = field(default_factory=dict)
    prefix: str = ""
    repeated: Collection[str] = ()
    calls: collections.Counter[str] | None = None
    ignored: tuple[str, ...] = ()
    key: Array | None = None

    def __call__(self, name: str, activation: Array) -> Array:
        own, name = self.prefix + name, self._full(name)
        if own in self.ignored:
            return activation
        if self.calls is not None:
            self.calls[own] += 1
        if name in self.edits:
            activation = self.edits[name](widen(activation)).astype(activation.dtype)
        if self.keep is None or name in self.keep:
            self.seen[name] = widen(activation)
        return activation

    def wants(self, name: str) -> bool:
        name = self._full(name)
        return self.keep is None or name in self.keep or name in self.edits

    def changes(self, name: str) -> bool:
        return self._full(name) in self.edits

    def counting(self, repeated: Collection[str]) -> "Hooks":
        """These hooks, for one forward pass of a model that uses those names more than once."""
        return replace(self, repeated=repeated, calls=collections.Counter())

    def within(self, prefix: str) -> "Hooks":
        return replace(self, prefix=self.prefix + prefix)

    def ignoring(self, name: str) -> "Hooks":
        return replace(self, ignored=(*self.ignored, self.prefix + name))

    def silenced(self) -> "Hooks":
        """With nothing to record or edit."""
        return Hooks(prefix=self.prefix, key=self.key)

    def fits_rows(self, names: Collection[str]) -> bool:
        """Whether a kernel will do that computes only `names`, and only for some rows."""
        if self.keep is None or self.edits.keys() != self.row_edits.keys():
            return False
        return {*self.keep, *self.edits} <= set(names)

    def on_rows(self, rows: Rows) -> "Hooks":
        """These hooks, for activations of shape (row, width)."""
        edits = {name: functools.partial(edit, rows) for name, edit in self.row_edits.items()}
        return replace(self, edits=edits)

    def on_positions(self, positions: Any) -> "Hooks":
        """Returns these hooks for activations of shape (..., position, batch) that hold only
        `positions`, which are (position, #batch)."""

        def features_first(edit: Callable[[Array, Array], Array], activation: Array) -> Array:
            by_example = jnp.moveaxis(activation, (-1, -2), (0, 1))
            edited = edit(jnp.broadcast_to(positions.T, by_example.shape[:2]), by_example)
            return jnp.moveaxis(edited, (0, 1), (-1, -2))

        edits = {
            name: functools.partial(features_first, edit)
            for name, edit in self.position_edits.items()
        }
        return replace(self, edits=edits)

    def _full(self, name: str) -> str:
        name = self.prefix + name
        return (
            f"pass_{self.calls[name]}.{name}"
            if name in self.repeated and self.calls is not None
            else name
        )


NO_HOOKS = Hooks()


# The endings of names. For one problem, these are (head, query, key).
_BY_QUERY_AND_KEY = ("pattern", "scores")
# These are (position, head, channel).
PROJECTIONS = ("query", "key", "value")
_BY_HEAD = (*PROJECTIONS, *(f"{x}_input" for x in PROJECTIONS), "head_mix", "head_output")


def require_known_axes(name: str, shape: tuple[int, ...]) -> None:
    """An activation's axes are read from its name. `shape` is for one problem."""
    if head_axis(name) is not None and len(shape) != 3:
        axes = "head, query, key" if key_axis(name) else "position, head, channel"
        raise InputError(
            f"The hook {name!r} is named like one of attention's, which has the axes (batch, "
            f"{axes}), but has {len(shape) + 1} axes. Give it another ending."
        )


def position_axis(name: str) -> int:
    """For one problem."""
    return int(name.endswith(_BY_QUERY_AND_KEY))


def head_axis(name: str) -> int | None:
    """For one problem."""
    if name.endswith(_BY_QUERY_AND_KEY):
        return 0
    return 1 if name.rpartition(".")[2].removeprefix("cross_") in _BY_HEAD else None


def key_axis(name: str) -> int | None:
    """For one problem."""
    return 2 if name.endswith(_BY_QUERY_AND_KEY) else None


def pattern_of(name: str) -> str:
    """The pattern of the heads that the activation `name` belongs to."""
    return re.sub(f"({'|'.join(_BY_QUERY_AND_KEY + _BY_HEAD)})$", "pattern", name)


def is_of_source(name: str) -> bool:
    """Whether its positions are those of an encoder's input, so that none predicts a digit."""
    is_crossed = name.removesuffix("_input").endswith(("cross_key", "cross_value"))
    return name.startswith("encoder.") or is_crossed
