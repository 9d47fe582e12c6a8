"""One seed's model and loss as pure functions, inside the user's own transformations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks
from arithjax.models.layout import Seq2Seq, SingleStack
from arithjax.models.network import Network
from arithjax.run.arguments import site_of
from arithjax.tasks.tokens import MASK, Problems
from arithjax.training.step import Trainer

Hook = Callable[[Array], Array | None]


def apply(
    network: Network, params: Params, tokens: Any, hooks: Mapping[str, Hook], keep: Sequence[str]
) -> tuple[Array, dict[str, Array]]:
    edits = {site_of(name, network): functools.partial(_call, name, x) for name, x in hooks.items()}
    if len(edits) < len(hooks):
        raise InputError(f"Two of these hooks name one activation: {', '.join(hooks)}.")
    sites, params = {name: site_of(name, network) for name in keep}, _weights(network, params)
    own = Hooks(tuple(sites.values()), edits)
    if isinstance(tokens, Problems):
        logits = network.reference.forward(params, *_problems(network, tokens), own)
    else:
        logits = network.reference.forward_tokens(params, _sequences(network, tokens), own)
    return logits, {name: own.seen[site] for name, site in sites.items()}


def loss(trainer: Trainer, params: Params, problems: Problems, key: Array | None) -> Array:
    model = trainer.measured(_weights(trainer.network, params))
    return model.loss(_problems(trainer.network, problems), key)


def _weights(network: Network, params: Params) -> Params:
    trees.require_fit(params, network.shapes)
    return jax.tree.map(jnp.asarray, params)


def _problems(network: Network, problems: Problems) -> Problems:
    if np.ndim(problems.prompt) != 2:
        raise InputError("This is for one seed, and these problems have a seed axis: use take(0).")
    if not any(isinstance(part, jax.core.Tracer) for part in problems):
        network.layout.check(Problems(*map(np.asarray, problems)))
    return Problems(*(jnp.asarray(part, jnp.int32) for part in problems))


def _sequences(network: Network, tokens: Any) -> Array:
    layout = network.layout
    if isinstance(layout, Seq2Seq):
        raise InputError("This model has two inputs: give problems, as run.encode gives them.")
    if np.ndim(tokens) != 2 or np.shape(tokens)[1] != layout.length:
        raise InputError(f"tokens must be (problem, {layout.length}), as run.tokens gives them.")
    is_traced = isinstance(tokens, jax.core.Tracer)
    if not is_traced and not np.isin(tokens, range(layout.vocab_size)).all():
        raise InputError(f"tokens must lie between 0 and {layout.vocab_size - 1}.")
    assert isinstance(layout, SingleStack)
    has_ids = not is_traced and getattr(network.model, "takes_ids", False)
    if has_ids and (layout.prompt_of(jnp.asarray(tokens)) == layout.spec.vocabulary[MASK]).any():
        raise InputError(
            "This model's position ids follow the prompt's digits, so it cannot hold <mask>."
        )
    return jnp.asarray(tokens, jnp.int32)


def _call(name: str, hook: Hook, activation: Array) -> Array:
    if (result := hook(activation)) is None:
        return activation
    if result.shape != activation.shape:
        raise InputError(f"The hook of {name} gave shape {result.shape}, not {activation.shape}.")
    return jnp.asarray(result)
