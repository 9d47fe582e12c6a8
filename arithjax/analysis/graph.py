"""A transformer as a graph: an edge runs from what writes to a stream to what reads it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from arithjax import Run
from arithjax.errors import NotEnoughData
from arithjax.toolkit import OutputStack, head_axis, named

_SENDERS = ("embedding", "head_output", "cross_head_output", "mlp_output")
_PARTS = ("query", "key", "value")
_RECEIVERS = ("mlp_input", *(f"{x}{part}_input" for x in ("", "cross_") for part in _PARTS))
_ENCODED = "encoder.final"


class Port(NamedTuple):
    """An activation, or one head's part of it."""

    site: str
    head: int | None

    @property
    def label(self) -> str:
        """Such as layer_0.head_1, layer_0.head_1.query or layer_0.mlp."""
        layer, _, name = self.site.rpartition(".")
        if self.head is not None:
            part = name.removeprefix("cross_").removesuffix("_input")
            node = f"{layer}.{'cross_' if name.startswith('cross_') else ''}head_{self.head}"
            return f"{node}.{part}" if part in _PARTS else node
        if self.site == _ENCODED or name.startswith("post_"):
            return "encoder.output" if self.site.startswith("encoder.") else "logits"
        return self.site.removesuffix("_input").removesuffix("_output")


@dataclass(frozen=True)
class Graph:
    """For each site that reads, those that have written before it."""

    run: Run

    @functools.cached_property
    def senders(self) -> dict[str, list[str]]:
        run = self.run
        if OutputStack.of(run).settings.norm == "post" or not named(run, "query_input"):
            raise NotEnoughData(
                "Edges need the built-in attention, and a residual stream that is a sum, which "
                "model.norm=post does not give."
            )
        found: dict[str, list[str]] = {}
        for embedding in named(run, "embedding"):
            stack, written = embedding.removesuffix("embedding"), []
            sites = [x for x in run.activation_names if x.startswith(stack)]
            last = [x for x in sites if x.rpartition(".")[2].startswith("post_")][-1]
            for site in sites:
                if (name := site.rpartition(".")[2]) in _SENDERS:
                    written.append(site)
                elif name in ("cross_key_input", "cross_value_input"):
                    found[site] = [_ENCODED]
                elif name in _RECEIVERS or site == last:
                    found[site] = written.copy()
        return found

    @functools.cached_property
    def written(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(site for sites in self.senders.values() for site in sites))

    @functools.cached_property
    def edges(self) -> list[tuple[Port, Port]]:
        """Sender and receiver, in the order of a mask's entries."""
        return [
            (sender, receiver)
            for site, senders in self.senders.items()
            for receiver in self._ports(site)
            for source in senders
            for sender in self._ports(source)
        ]

    def hooks(
        self,
        cut: Float[Array, "pair edge"],
        corrupted: Mapping[str, Array],
        clean: Mapping[str, Array] | None = None,
    ) -> dict[str, Callable[[Array], Array | None]]:
        """Those under which each edge that is `cut` carries its sender's corrupted output, in place
        of what that writes now, or of the `clean` one if that is given."""
        now: dict[str, Array] = {}

        def receive(senders: list[str], own: Array, x: Array) -> Array:
            changes = [corrupted[site] - (clean or now)[site] for site in senders]
            by_port = [y if y.ndim == 4 else y[:, :, None] for y in changes]
            weights = own.reshape(len(x), -1, sum(y.shape[2] for y in by_port))
            added = jnp.einsum("brs,bpsm->bprm", weights, jnp.concatenate(by_port, axis=2))
            return x + added.reshape(x.shape)

        hooks: dict[str, Any] = {
            site: functools.partial(now.__setitem__, site) for site in self.written
        }
        sizes = [
            len(self._ports(site)) * sum(len(self._ports(x)) for x in senders)
            for site, senders in self.senders.items()
        ]
        parts = jnp.split(cut, np.cumsum(sizes)[:-1], axis=1)
        for (site, senders), own in zip(self.senders.items(), parts, strict=True):
            hooks[site] = functools.partial(receive, senders, own)
        return hooks

    def _ports(self, site: str) -> list[Port]:
        if (axis := head_axis(site)) is None:
            return [Port(site, None)]
        return [Port(site, head) for head in range(self.run.activation_shapes[site][axis])]
