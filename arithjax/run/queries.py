"""One seed's trained model on one batch: the pure functions behind a `Run`'s methods."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from arithjax.models.functions import Params
from arithjax.models.hooks import is_of_source, position_axis
from arithjax.models.network import BoundModel, Network
from arithjax.objectives import Decoded, Objective
from arithjax.objectives.decoding import Decoding
from arithjax.randomness import Purpose, key_for
from arithjax.run.interventions import EditArrays, TracedEdit, hooks_for


class Batch(NamedTuple):
    """`position` is the one to observe, if only one is; `edits` has each edit's arrays; and
    `sample` says which of its problem's samples a row is."""

    prompt: Any
    answer: Any
    position: Any
    edits: list[EditArrays]
    sample: Any = None


@dataclass(frozen=True)
class Decode:
    """Queries are hashable, so that runs of one shape share their compiled programs."""

    network: Network
    edits: tuple[TracedEdit, ...]
    objective: Objective

    def __call__(self, params: Params, seed: Array, batch: Batch, how: Decoding) -> Decoded:
        hooks = hooks_for((), self.edits, batch.edits)
        model, key = BoundModel(self.network, params, hooks), key_for(seed, Purpose.DECODING)
        return self.objective.decode(model, batch.prompt, key, how._replace(sample=batch.sample))


class Observed(NamedTuple):
    """Each name's activation.

    Attributes:
      padding: which positions are, by whether they are an encoder's.
      counted: the positions of the stack with the logits that a pooled mean would take.
    """

    values: list[Any]
    padding: dict[bool, Any]
    counted: Any


@dataclass(frozen=True)
class Observe:
    network: Network
    edits: tuple[TracedEdit, ...]
    names: tuple[str, ...]
    pooled: bool

    def __call__(self, params: Params, seed: Array, batch: Batch) -> Observed:
        hooks = hooks_for(self.names, self.edits, batch.edits)
        if batch.position is None:
            self.network.forward(params, batch.prompt, batch.answer, hooks)
            seen = hooks.seen
        else:
            seen = self.network.observe_at(
                params, batch.prompt, batch.answer, batch.position, hooks
            )
        layout, given = self.network.layout, (batch.prompt, batch.answer)
        names = {is_of_source(name): name for name in self.network.activation_shapes}
        padding = {side: layout.padding_at(name, *given) for side, name in names.items()}
        # A pooled mean also leaves out the <pad> tokens that a model reads.
        counted = {
            side: ~(
                padding[side] | layout.spec.vocabulary.is_padding(layout.tokens_at(name, *given))
            )
            for side, name in names.items()
        }
        if self.pooled:
            return Observed(
                [_pool(n, seen[n], counted[is_of_source(n)]) for n in self.names], {}, None
            )
        values = [seen[name] for name in self.names]
        return Observed(values, padding if layout.spec.is_padded else {}, counted[False])


def _pool(name: str, activation: Array, counted: Array) -> Array:
    weights = counted / counted.sum(axis=1, keepdims=True)
    mean = functools.partial(jnp.tensordot, axes=(0, position_axis(name)))
    return jax.vmap(mean)(weights, activation)
