"""What a traced function costs to compile and to run, counted in its jaxpr."""

import math
from typing import Any, NamedTuple

from jax.extend import core

# These only say how another operation is to read its input.
_VIEWS = ("broadcast_in_dim", "reshape", "squeeze", "slice", "stop_gradient")
# A draw's hash is one equation, but some hundred operations on each element.
_RANDOM, _RANDOM_WEIGHT = "random_", 30


class Cost(NamedTuple):
    """The time to compile follows the `equations`. Optimizing does nothing for matmuls, which a
    library computes, so the time that it saves follows the `elements` of all else."""

    equations: int
    elements: int


def cost_of(jaxpr: Any) -> Cost:
    """For one device. A loop counts once unless its length is static, and so does each branch."""
    equations = elements = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if inner := list(map(cost_of, core.jaxprs_in_params(equation.params))):
            equations += sum(part.equations for part in inner)
            elements += sum(part.elements for part in inner) * equation.params.get("length", 1)
            continue
        weight = _RANDOM_WEIGHT if name.startswith(_RANDOM) else 1
        touched = equation.invars if name.startswith(("reduce", "arg")) else equation.outvars
        equations += weight
        if name not in _VIEWS:
            elements += weight * sum(math.prod(getattr(x.aval, "shape", ())) for x in touched)
    return Cost(equations, elements)
