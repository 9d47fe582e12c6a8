"""What a traced function costs to compile and to run, counted in its jaxpr."""

import contextlib
import math
import re
from typing import Any, NamedTuple

import jax
from jax.extend import core

# These only say how another operation is to read its input.
_VIEWS = ("broadcast_in_dim", "reshape", "squeeze", "slice", "stop_gradient")
# A draw's hash is one equation, but some hundred operations on each element.
_RANDOM, _RANDOM_WEIGHT = "random_", 30
_ABOUT = "turns_"


class Cost(NamedTuple):
    """The time to compile follows the `equations`. Optimizing does nothing for matmuls, which a
    library computes, so the time that it saves follows the `elements` of all else."""

    equations: int
    elements: int


def about(turns: int) -> contextlib.AbstractContextManager[None]:
    """Says how often a `while_loop` that is traced within it usually turns."""
    return jax.named_scope(f"{_ABOUT}{turns}")


def cost_of(jaxpr: Any) -> Cost:
    """For one device. A loop counts once unless its length is known, and so does each branch."""
    equations = elements = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if inner := list(map(cost_of, core.jaxprs_in_params(equation.params))):
            equations += sum(part.equations for part in inner)
            elements += sum(part.elements for part in inner) * _turns(equation)
            continue
        weight = _RANDOM_WEIGHT if name.startswith(_RANDOM) else 1
        touched = equation.invars if name.startswith(("reduce", "arg")) else equation.outvars
        equations += weight
        if name not in _VIEWS:
            elements += weight * sum(math.prod(getattr(x.aval, "shape", ())) for x in touched)
    return Cost(equations, elements)


def _turns(equation: Any) -> int:
    said = re.search(rf"{_ABOUT}(\d+)", str(equation.source_info.name_stack))
    is_while = equation.primitive.name == "while"
    return int(said[1] if said and is_while else equation.params.get("length", 1))
