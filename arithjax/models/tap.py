"""Named activations: the points at which a forward pass can be read and edited."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray


class Rows(NamedTuple):
    """The (example, position) pairs that are wanted of a batch."""

    example: Array | NDArray[np.integer]
    position: Array | NDArray[np.integer]


@dataclass(frozen=True)
class Tap:
    """Passed through a model, which calls it on each named activation.

    Attributes:
      keep: names to record in `seen`; None records all.
      edits: for a name, a pure function that gives the activation to go on with.
      row_edits: those of `edits` that treat each position on its own, as functions of some rows
        and their vectors.
    """

    keep: Collection[str] | None = ()
    edits: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    row_edits: Mapping[str, Callable[[Rows, Array], Array]] = field(default_factory=dict)
    seen: dict[str, Array] = field(default_factory=dict)
    prefix: str = ""

    def __call__(self, name: str, activation: Array) -> Array:
        name = self.prefix + name
        if name in self.edits:
            activation = self.edits[name](activation)
        if self.keep is None or name in self.keep:
            self.seen[name] = activation
        return activation

    def wants(self, name: str) -> bool:
        name = self.prefix + name
        return self.keep is None or name in self.keep or name in self.edits

    def within(self, prefix: str) -> "Tap":
        return replace(self, prefix=self.prefix + prefix)

    def fits_rows(self, names: Collection[str]) -> bool:
        """Whether a fast path will do that computes only `names`, and only for some rows."""
        if self.keep is None or self.edits.keys() != self.row_edits.keys():
            return False
        return {*self.keep, *self.edits} <= set(names)

    def on_rows(self, rows: Rows) -> "Tap":
        """This tap, for activations of shape (row, width)."""
        edits = {name: functools.partial(edit, rows) for name, edit in self.row_edits.items()}
        return replace(self, edits=edits)

    @property
    def idle(self) -> bool:
        """Whether nothing is read or edited, so that any fast path may stand in for the model."""
        return self.fits_rows(())


NO_TAP = Tap()


def position_axis(name: str) -> int:
    """For one problem: patterns are (head, query, key), and all else has positions first."""
    return 1 if name.endswith("pattern") else 0
