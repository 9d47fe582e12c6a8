"""Edge patching: which paths between heads and MLPs make a clean problem's answer?"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpy.typing import NDArray

from arithjax import Run
from arithjax.analysis.graph import Graph, Port
from arithjax.analysis.pairs import LEAST_DIFFERENCE, Pairs, pairs_of
from arithjax.toolkit import (
    GREY,
    POSITIVE,
    SHARE,
    Axes,
    Heads,
    MakePanels,
    OfHeads,
    Record,
    Unchecked,
    WithSize,
    curve,
    each_seed,
    last_step,
    nth_line,
    records,
    select,
)

# A seed's circuit is the fewest of its strongest edges whose faithfulness is so near 1.
NEAR = 0.1
_MOST_EXACT, _MOST_SIZES, _POINTS = 200, 50, 5
# Below so many standard errors, the pairs show no behaviour for a circuit to explain.
_SIGNIFICANT = 4
_KINDS = ("query", "key", "value", "residual")


@dataclass(frozen=True)
class Patched:
    """One seed's logit differences on the clean problems, with each set of edges corrupted."""

    graph: Graph

    def __call__(self, params: Any, pairs: Pairs, cuts: Array) -> Float[Array, "pair cut"]:
        apply = functools.partial(self.graph.run.apply, params)
        _, corrupted = apply(pairs.corrupted, keep=self.graph.written)

        def difference(cut: Array) -> Array:
            return pairs.difference(apply(pairs.clean, self.graph.hooks(cut, corrupted)))

        return jax.lax.map(difference, cuts.swapaxes(0, 1).astype(jnp.float32)).T


@dataclass(frozen=True)
class Integrated:
    """EAP-IG (Hanna et al. 2024): each edge's loss of logit difference, from its gradients at
    points between the two embeddings."""

    graph: Graph

    def __call__(self, params: Any, pairs: Pairs) -> Float[Array, "pair edge"]:
        graph, apply = self.graph, functools.partial(self.graph.run.apply, params)
        corrupted, clean = (apply(x, keep=graph.written)[1] for x in (pairs.corrupted, pairs.clean))

        def total(cut: Array, share: Array) -> Array:
            between = {
                site: lambda x, site=site: x + share * (corrupted[site] - x)
                for site in graph.written
                if site.endswith("embedding")
            }
            hooks = graph.hooks(cut, corrupted, clean) | between
            return pairs.difference(apply(pairs.clean, hooks)).sum()

        slope = functools.partial(jax.grad(total), jnp.zeros((pairs.clean.size, len(graph.edges))))
        return -jax.lax.map(slope, (jnp.arange(_POINTS) + 0.5) / _POINTS).mean(axis=0)


class Edges(OfHeads, WithSize):
    """edge patching, and the circuit that the seeds share"""

    name = "edges"
    bounds: ClassVar = OfHeads.bounds | {
        "in_circuit": SHARE,
        "*pairs": POSITIVE,
        "*_edges": POSITIVE,
    }
    chance: ClassVar = {"in_circuit": 0}
    by_head = (*OfHeads.by_head, "effect", "in_circuit")
    unprinted = (*OfHeads.unprinted, "in_circuit", "faithfulness")

    contrast: str | None = None
    corrupted: Unchecked | None = None
    method: Literal["exact", "eap_ig"] | None = None

    def measure(self, run: Run, step: int) -> list[Record]:
        graph, heads = Graph(run), self.matched_heads(run, step)
        count, seeds = len(graph.edges), np.arange(len(run.seeds))[:, None]
        _, pairs, counts = pairs_of(self.samples(run), self.corrupted, self.contrast)
        on_pairs = functools.partial(run.map_seeds, step=step, by_problem=True)

        def patched(cuts: NDArray[np.bool_]) -> NDArray[np.float64]:
            return on_pairs(Patched(graph), pairs, cuts[:, None]).astype(float)

        if self.method == "exact" or (self.method is None and count <= _MOST_EXACT):
            found = patched(np.eye(count + 1, count, k=-1, dtype=bool)[None]).mean(axis=1)
            losses = found[:, :1] - found[:, 1:]
        else:
            losses = on_pairs(Integrated(graph), pairs).astype(float).mean(axis=1)
        own = _own_edges(graph, heads, len(run.seeds))
        losses = losses[seeds, own]
        rank = np.argsort(np.argsort(-abs(losses), axis=1, kind="stable"), axis=1)
        sizes, own_rank = _sizes(count), rank[seeds, np.argsort(own, axis=1)]
        kept = patched(own_rank[:, None] >= sizes[:, None])

        def one_seed(losses: NDArray, rank: NDArray, kept: NDArray) -> Iterator[Record]:
            means, gaps = kept.mean(axis=0), kept[:, -1] - kept[:, 0]
            ends = {"clean_logit_difference": means[-1], "corrupted_logit_difference": means[0]}
            yield from records(ends | counts)
            if abs(gaps.mean()) < LEAST_DIFFERENCE:
                return
            faithfulness = (means - means[0]) / (means[-1] - means[0])
            error = gaps.std(ddof=1) / len(gaps) ** 0.5 if len(gaps) > 1 else np.inf
            is_real = gaps.mean() > _SIGNIFICANT * error
            size = sizes[np.argmax(abs(faithfulness - 1) <= NEAR)] if is_real else 0
            yield from records({"circuit_edges": size})
            for (sender, receiver), loss, place in zip(graph.edges, losses, rank, strict=True):
                metrics = {"effect": loss / gaps.mean(), "in_circuit": place < size}
                yield from records(metrics, {"sender": sender.label, "receiver": receiver.label})
            for edges, share in zip(sizes, faithfulness, strict=True):
                yield from records({"faithfulness": share}, {"edges": edges})

        return each_seed(run, step, one_seed, losses, rank, kept) + heads.records()

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        table, (circuit, faithful) = last_step(table), panels(2, height=5.4)
        if len(rows := select(table, "in_circuit")):
            _draw_circuit(circuit, rows.groupby(["sender", "receiver"])["value"].mean())
            curve(faithful, select(table, "faithfulness"), "edges", None, nth_line(5))
        circuit.set_axis_off()
        circuit.set_title("Width: the share of seeds whose circuit has the edge")
        faithful.axhspan(1 - NEAR, 1 + NEAR, color=GREY, alpha=0.1, lw=0)
        faithful.set(xlabel="strongest edges kept", ylabel="faithfulness")

    def findings(self, table: pd.DataFrame) -> list[str]:
        sizes = select(last_step(table), "circuit_edges")["value"]
        said = (
            f"In {(sizes == 0).sum()} of {len(sizes)} seed(s), the pairs show no behaviour for a "
            "circuit to explain."
        )
        return ([said] if (sizes == 0).any() else []) + super().findings(table)


def _sizes(count: int) -> NDArray[np.int64]:
    if count <= _MOST_SIZES:
        return np.arange(count + 1)
    return np.unique([0, *np.geomspace(1, count, _MOST_SIZES).round()]).astype(int)


def _own_edges(graph: Graph, heads: Heads, seeds: int) -> NDArray[np.intp]:
    """(seed, edge): for each edge between matched heads, its index among the seed's own."""

    @functools.cache
    def order(site: str) -> NDArray:
        own = np.tile(np.arange(graph.run.activation_shapes[site][1]), (seeds, 1))
        return heads.arrange(site, own, axis=1)

    def own(port: Port, seed: int) -> Port:
        return port if port.head is None else Port(port.site, order(port.site)[seed, port.head])

    index = {edge: number for number, edge in enumerate(graph.edges)}
    return np.array([[index[own(a, x), own(b, x)] for a, b in graph.edges] for x in range(seeds)])


def _draw_circuit(axes: Axes, shares: pd.Series) -> None:
    """Each node stands one row above the last that can send to it."""
    edges = []
    for (sender, receiver), share in zip(shares.index, shares, strict=True):
        node, _, part = receiver.rpartition(".")
        edges.append((sender, *((node, part) if part in _KINDS else (receiver, "residual")), share))

    @functools.cache
    def depth(node: str) -> int:
        return max((depth(a) + 1 for a, b, *_ in edges if b == node), default=0)

    nodes = sorted({node for edge in edges for node in edge[:2]}, key=lambda x: (len(x), x))
    place = {}
    for node in nodes:
        row = [other for other in nodes if depth(other) == depth(node)]
        place[node] = (row.index(node) + 0.5) / len(row), depth(node)
        box = {"boxstyle": "round", "fc": "white", "ec": GREY}
        short = re.sub(r"(layer|head|pass)_", lambda x: x[1][0].upper(), node).replace(".", " ")
        axes.text(*place[node], short, ha="center", va="center", fontsize=8, bbox=box, zorder=5)
    for index, kind in enumerate(_KINDS):
        color = nth_line(index).color
        axes.plot(
            [], [], color=color, label=f"to a {kind}" if index < 3 else "to an MLP or the output"
        )
        for a, b, _, share in (x for x in edges if x[2] == kind and x[3]):
            # Long edges bend, so that they pass the nodes between.
            bend = 0.12 * (index - 1) if index < 3 else 0.3 * (depth(b) - depth(a) > 1)
            look = {"arrowstyle": "-", "color": color, "lw": 5 * share, "alpha": 0.7}
            look["connectionstyle"] = f"arc3,rad={bend}"
            axes.annotate("", place[b], place[a], arrowprops=look)
    axes.set(xlim=(0, 1), ylim=(-0.4, max(map(depth, nodes)) + 0.4))
