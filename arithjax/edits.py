"""Interventions: pure functions on named activations, for `edits=` of a `Run`'s methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpy.typing import NDArray

from arithjax.errors import InputError

__all__ = ["Edit", "ablate_head", "add_direction", "patch", "project_out"]


@dataclass(frozen=True, eq=False)
class Edit:
    """Replaces the activation `name` by `function(activation, *values)`.

    Attributes:
      function: written in `jax.numpy`, for one seed and one problem.
      values: arrays with a seed axis and a problem axis first; either may have length 1.
      digit: if given, only the position that predicts this answer digit is changed.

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


def ablate_head(head: int, name: str = "head_output", *, digit: int | None = None) -> Edit:
    """Zeroes what a head writes.

    Args:
      head: its index, from 0.
      name: picks the layer, as in "layer_1.head_output".
      digit: if given, only at the position that predicts this answer digit.

    Example:
      >>> run.predict("15+27", edits=arithjax.edits.ablate_head(0)).shape
      (2, 1)
    """
    if not name.endswith("head_output") or not isinstance(head, int | np.integer) or head < 0:
        raise InputError("ablate_head takes a head's index from 0, and a name in 'head_output'.")
    # The index travels as a shape, so that it can be checked while the model is traced.
    return Edit(name, _without_head, (np.zeros((1, 1, head + 1)),), digit)


def patch(name: str, activation: ArrayLike, *, digit: int | None = None) -> Edit:
    """Puts in what `Run.activations` gave for other problems.

    Args:
      name: the activation.
      activation: (seed, problem, ...), taken with the same `name` and `digit`. To patch into
        `predict` or `decode`, take it with `answer_input="decoded"`: by default a next-token
        model's has seen the true answer.
      digit: if given, only at the position that predicts this answer digit.

    Example:
      >>> own = run.activations("15+27", "post_mlp", answer_input="decoded")["post_mlp"]
      >>> patched = run.predict("15+27", edits=arithjax.edits.patch("post_mlp", own))
      >>> bool((patched == run.predict("15+27")).all())
      True
    """
    return Edit(name, _replace, (np.asarray(activation),), digit)


def project_out(name: str, direction: ArrayLike, *, digit: int | None = None) -> Edit:
    """Removes the component along a direction.

    Args:
      name: the activation.
      direction: (width,), (seed, width) or (seed, problem, width), of any length.
      digit: if given, only at the position that predicts this answer digit.

    Example:
      >>> edit = arithjax.edits.project_out("final", np.eye(16)[3])
      >>> bool(run.activations("1+2", "final", edits=edit)["final"][..., 3].any())
      False
    """
    return Edit(name, _project_out, (_per_problem(direction),), digit)


def add_direction(name: str, direction: ArrayLike, *, digit: int | None = None) -> Edit:
    """Adds a vector.

    Args:
      name: the activation.
      direction: (width,), (seed, width) or (seed, problem, width).
      digit: if given, only at the position that predicts this answer digit.

    Example:
      >>> sevens = arithjax.edits.add_direction("logits", 100 * np.eye(16)[7])
      >>> run.predict("1+2", edits=sevens).tolist()
      [['77777777'], ['77777777']]
    """
    return Edit(name, _add, (_per_problem(direction),), digit)


def _per_problem(direction: ArrayLike) -> NDArray[np.float32]:
    direction = np.asarray(direction, np.float32)
    if not 1 <= direction.ndim <= 3:
        raise InputError("A direction is (width,), (seed, width) or (seed, problem, width).")
    return np.expand_dims(direction, tuple(range(direction.ndim - 1, 2)))


def _without_head(written: Array, up_to_head: Array) -> Array:
    head, heads = len(up_to_head) - 1, written.shape[-2]
    if head >= heads:
        raise InputError(f"There is no head {head}: this layer has heads 0 to {heads - 1}.")
    return written.at[..., head, :].set(0)


def _replace(activation: Array, other: Array) -> Array:
    if other.shape != activation.shape:
        raise InputError(
            f"The patch has shape {other.shape} for each seed and problem, not "
            f"{activation.shape}. Take it with the same name and digit."
        )
    return other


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
