"""Checks the problems, edits and names that a `Run`'s methods are given, and batches them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arithjax.config.fields import coerce
from arithjax.edits import Edit, Patch, Positionwise
from arithjax.errors import InputError, unknown
from arithjax.models.hooks import is_of_source, position_axis
from arithjax.models.network import Network
from arithjax.run.batching import as_program_takes
from arithjax.run.interventions import EditArrays, TracedEdit, confined, trace
from arithjax.run.queries import Batch
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.tokens import Place, Problems

# Text ("12+345"), numbers or tuples; tokens, perhaps by seed; or a file's.
ProblemsLike = str | int | Iterable[Any] | Problems | ProblemFile
Edits = Edit | Iterable[Edit]


def tokens_of(problems: ProblemsLike, network: Network, seeds: int) -> Problems:
    """Checked tokens, (seed or 1, problem, position)."""
    if not isinstance(problems, Problems):
        task, given = network.task, problems
        parsed = task.read_file(given) if isinstance(given, ProblemFile) else task.parse_all(given)
        if not parsed:
            raise InputError("Give at least one problem.")
        problems = task.encode(parsed)
    problems = Problems(*(np.array(part, ndmin=3) for part in problems))
    network.layout.check(problems)
    if {len(part) for part in problems} - {1, seeds}:
        raise InputError(f"The problems' seed axis must have length {seeds}.")
    return Problems(*(part.astype(np.int32) for part in problems))


def listed_edits(edits: Edits) -> list[Edit]:
    listed = [edits] if isinstance(edits, Edit) else list(edits)
    if not all(isinstance(edit, Edit) for edit in listed):
        raise InputError(
            "edits takes one or more from arithjax.edits, such as Edit(name, function)."
        )
    return listed


def require_one_value(edits: Sequence[Edit], network: Network) -> None:
    """For unmasking. An activation that other positions read has another value at every step, so
    even a problem's own, held at one of them, would change its answer."""
    names = list(network.activation_shapes)
    values = [index for index, name in enumerate(names) if f".{name}".endswith(".value")]
    mixed = [index - 1 for index, name in enumerate(names) if name.endswith("post_attention")]
    last_read = (values or mixed or [len(names) - 2])[-1]
    for edit in edits:
        if isinstance(edit, Patch) and not edit.every_step:
            index = names.index(name := site_of(edit.name, network))
            is_last_query = name.endswith(".query") and index == last_read - 2
            if index <= last_read and not is_last_query:
                raise InputError(
                    f"While this model unmasks, {name} has another value at every step, and other "
                    f"positions read it. Patch {names[last_read + 1]} or a later activation; or "
                    "hold this one fixed, with every_step=True."
                )


def full_name(name: str, names: Sequence[str]) -> str:
    """`name`, or the one name that ends with it: "post_mlp" will do for a one-layer model."""
    matches = [name] if name in names else [full for full in names if full.endswith(f".{name}")]
    if len(matches) > 1:
        raise InputError(f"The activation {name!r} could be any of: {', '.join(matches)}.")
    if not matches:
        raise unknown("activation", name, names)
    return matches[0]


def site_of(
    name: str, network: Network, place: Place | None = None, *, pooled: bool = False
) -> str:
    """The full name of an activation that is to be read or edited."""
    full, layout = full_name(name, tuple(network.activation_shapes)), network.layout
    if place and is_of_source(full):
        raise InputError(
            f"No position of {full} predicts a {place.kind}: leave `{place.kind}` out."
        )
    shape, axis = network.activation_shapes[full], position_axis(full)
    lengths = layout.length, layout.spec.prompt_length, layout.spec.answer_length
    if (place or pooled) and (len(shape) <= axis or shape[axis] not in lengths):
        raise InputError(f"{full} has shape {shape} for a problem, and so no axis of positions.")
    return full


def batch_of(
    tokens: Problems, edits: Edits, place: Place | None, network: Network, seeds: int
) -> tuple[tuple[TracedEdit, ...], Batch]:
    """What is static about the edits, and the arrays of the problems and the edits."""
    traced = []
    arrays = []
    for given in listed_edits(edits):
        name = site_of(given.name, network, given.place)
        shape = network.activation_shapes[name]
        edit = confined(given, name, shape)
        values = _values(edit, (seeds, tokens.prompt.shape[1]))
        arrays.append(EditArrays(_position_of(edit.place, tokens, network), values))
        is_positionwise = isinstance(given, Positionwise)
        traced.append(trace(edit, name, shape, values, is_positionwise=is_positionwise))
        _require_no_gap(given, name, network.layout.prompt_extent(name, tokens.prompt))
    return tuple(traced), Batch(*tokens, _position_of(place, tokens, network), arrays)


def _position_of(place: Place | None, tokens: Problems, network: Network) -> np.ndarray | None:
    return None if place is None else network.position_of(place, tokens)


def _require_no_gap(edit: Edit, name: str, extent: np.ndarray) -> None:
    """A patch has nothing where its own problems had padding. Past an answer's end that is so of
    a problem's own too, but within a prompt it would leave the edit half done."""
    if not isinstance(edit, Patch) or len(edit.values) < 2 or edit.place:
        return
    known = np.moveaxis(edit.values[1], 2 + position_axis(name), 2)
    positions = np.arange(known.shape[2])
    lacking = ~known.reshape(*known.shape[:3], -1).any(axis=3) & (positions < extent[..., None])
    if edit.position is not None:
        lacking &= np.isin(
            positions, positions[list(coerce(edit.position, tuple[int, ...], "position"))]
        )
    if lacking.any():
        raise InputError(
            f"The patch of {name} has only padding at position {np.argwhere(lacking)[0, 2]}, where "
            "these problems have a token. Take it from problems that are as long."
        )


def _values(edit: Edit, axes: tuple[int, int]) -> tuple[np.ndarray, ...]:
    arrays = tuple(map(as_program_takes, edit.values))
    for array in arrays:
        if array.ndim < 2 or any(n not in (1, m) for n, m in zip(array.shape, axes, strict=False)):
            raise InputError(
                f"The edit of {edit.name} has a value of shape {array.shape}; its first "
                f"axes must be (seed, problem) = {axes}, or of length 1."
            )
    return arrays
