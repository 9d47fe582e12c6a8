"""One seed's model as a pure function, inside the user's own transformations."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks
from arithjax.models.layout import Seq2Seq
from arithjax.models.network import Network
from arithjax.run.arguments import site_of
from arithjax.tasks.tokens import Problems

Hook = Callable[[Array], Array | None]


def apply(network: Network, params: Params, tokens: Any, hooks: Mapping[str, Hook]) -> Array:
    trees.require_fit(params, network.shapes)
    edits = {
        site_of(name, network, digit=None): functools.partial(_call, name, hook)
        for name, hook in hooks.items()
    }
    if len(edits) < len(hooks):
        raise InputError(f"Two of these hooks name one activation: {', '.join(hooks)}.")
    layout, params = network.layout, jax.tree.map(jnp.asarray, params)
    if isinstance(tokens, Problems):
        if not isinstance(tokens.prompt, jax.core.Tracer):
            layout.check(Problems(*map(np.asarray, tokens)))
        prompt, answer = jax.device_put(tokens)
        return network.forward(params, prompt, answer, Hooks(edits=edits))
    if isinstance(layout, Seq2Seq):
        raise InputError("This model has two inputs: give problems, such as task.encode(operands).")
    if np.ndim(tokens) != 2 or np.shape(tokens)[1] != layout.length:
        raise InputError(f"tokens must be (problem, {layout.length}), as run.tokens gives them.")
    if (
        not isinstance(tokens, jax.core.Tracer)
        and not np.isin(tokens, range(layout.vocab_size)).all()
    ):
        raise InputError(f"tokens must lie between 0 and {layout.vocab_size - 1}.")
    return network.forward_tokens(params, jnp.asarray(tokens, jnp.int32), Hooks(edits=edits))


def _call(name: str, hook: Hook, activation: Array) -> Array:
    if (result := hook(activation)) is None:
        return activation
    if result.shape != activation.shape:
        raise InputError(f"The hook of {name} gave shape {result.shape}, not {activation.shape}.")
    return jnp.asarray(result)
