"""Checks the problems, edits and names that a `Run`'s methods are given, and batches them."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from arithjax import inference
from arithjax.edits import Edit
from arithjax.errors import InputError
from arithjax.inference import Batch, EditSite
from arithjax.objectives import Objective
from arithjax.tasks import Problems

# Decimal text ("12+345"), numbers or tuples of them; or tokens, perhaps with a seed axis first.
ProblemsLike = str | int | Iterable[str | int | Iterable[int]] | Problems
Edits = Edit | Iterable[Edit]


def tokens_of(problems: ProblemsLike, objective: Objective, seeds: int) -> Problems:
    """Checked tokens, (seed or 1, problem, position)."""
    if not isinstance(problems, Problems):
        listed: Any = [problems] if isinstance(problems, str | numbers.Number) else problems
        operands = [objective.task.parse(problem) for problem in listed]
        if not operands:
            raise InputError("Give at least one problem.")
        problems = objective.task.encode(operands)
    problems = Problems(*(np.array(part, ndmin=3) for part in problems))
    objective.check(problems)
    if {len(part) for part in problems} - {1, seeds}:
        raise InputError(f"The problems' seed axis must have length {seeds}.")
    return Problems(*(part.astype(np.int32) for part in problems))


def site_of(name: str, digit: int | None, objective: Objective) -> str:
    """The full name of an activation that is to be read or edited at `digit`."""
    full = inference.full_name(name, inference.activation_names(objective))
    if digit is not None and full.startswith("encoder."):
        raise InputError(f"No position of {full} predicts a digit: leave `digit` out.")
    return full


def batch_of(
    tokens: Problems, edits: Edits, digit: int | None, objective: Objective, seeds: int
) -> tuple[tuple[EditSite, ...], Batch]:
    """What is static about the edits, and the arrays of the problems and the edits."""
    edits = [edits] if isinstance(edits, Edit) else list(edits)
    values = [_values(edit, (seeds, tokens.prompt.shape[1])) for edit in edits]
    digits = {wanted for wanted in (digit, *(edit.digit for edit in edits)) if wanted is not None}
    positions = {wanted: objective.position_of(wanted, tokens.answer) for wanted in digits}
    sites = [EditSite(site_of(e.name, e.digit, objective), e.function, e.digit) for e in edits]
    return tuple(sites), Batch(*tokens, positions, values)


def _values(edit: Edit, axes: tuple[int, int]) -> tuple[np.ndarray, ...]:
    arrays = tuple(map(np.asarray, edit.values))
    for array in arrays:
        if array.ndim < 2 or any(n not in (1, m) for n, m in zip(array.shape, axes, strict=False)):
            raise InputError(
                f"The edit of {edit.name} has a value of shape {array.shape}; its first "
                f"axes must be (seed, problem) = {axes}, or of length 1."
            )
    return arrays
