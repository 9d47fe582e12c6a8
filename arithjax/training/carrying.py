"""Carries a transformer's tables to another task: tokens by name, and positions by index."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arithjax.tasks.tokens import Vocabulary

# The weights that have an entry for each token, and the axis of those.
_BY_TOKEN = {"embed.token": 0, "unembed.kernel": 1, "unembed.bias": 0}
_BY_POSITION = "embed.position"


class Carried(NamedTuple):
    """Weights (seed, ...) in the new shape, with zeros where `fresh` is true."""

    values: NDArray
    fresh: NDArray[np.bool_]
    fresh_tokens: tuple[str, ...] = ()
    fresh_positions: tuple[int, ...] = ()


def unchanged(offered: NDArray) -> Carried:
    return Carried(offered, np.zeros((), bool))


def carried(
    path: str, offered: NDArray, shape: tuple[int, ...], there: Vocabulary, here: Vocabulary
) -> Carried:
    """`shape` is one seed's. Any other weight, and any other axis, stays as it is."""
    axis = next((axis for name, axis in _BY_TOKEN.items() if path.endswith(name)), None)
    if axis is not None:
        known = {name: index for index, name in enumerate(there.names[: offered.shape[1 + axis]])}
        names = here.names[: shape[axis]]
        found = _taken(offered, np.array([known.get(name, -1) for name in names]), axis)
        return found._replace(fresh_tokens=tuple(name for name in names if name not in known))
    if path.endswith(_BY_POSITION):
        index, rows = np.arange(shape[0]), offered.shape[1]
        found = _taken(offered, np.where(index < rows, index, -1), 0)
        return found._replace(fresh_positions=tuple(range(rows, shape[0])))
    return unchanged(offered)


def _taken(offered: NDArray, index: NDArray[np.integer], axis: int) -> Carried:
    fresh = np.expand_dims(index < 0, [x for x in range(offered.ndim) if x != 1 + axis])
    return Carried(np.where(fresh, 0, offered.take(index, 1 + axis)), fresh)
