"""Distributed alignment search (Geiger et al. 2024): is a task's variable a subspace of a site,
which the model uses as the task does?"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float
from numpy.typing import NDArray

from arithjax import Run
from arithjax.analysis.alignment import Group, groups_by_seed
from arithjax.analysis.steering import carry_direction
from arithjax.analysis.swaps import Swaps, swaps_of
from arithjax.errors import InputError, NotEnoughData
from arithjax.toolkit import (
    POSITIVE,
    SHARE,
    AtSite,
    OutputStack,
    Panel,
    Record,
    WithSize,
    choose_site,
    each_seed,
    last_step,
    option,
    records,
    select,
)

_RATE = 0.05
_ACCURACY = "interchange_accuracy"
_CONTROLS = tuple(f"{x}_{_ACCURACY}" for x in ("random", "untrained", "whole_site"))


class Found(NamedTuple):
    """For each size of subspace: its basis (width, axis), its accuracy, and that of the random one
    that it started from. Then the accuracy of the whole site."""

    basis: Any
    accuracy: Any
    random: Any
    whole_site: Any


@dataclass(frozen=True)
class Search:
    """One seed's searches, for every size of subspace, as one program."""

    run: Run
    site: str
    dimensions: tuple[int, ...]
    iterations: int
    batch_size: int

    def __call__(self, params: Any, searched: Swaps, scored: Swaps, start: Array) -> Found:
        searched, scored = (self._with_vectors(params, x) for x in (searched, scored))
        optimizer = optax.adam(optax.cosine_decay_schedule(_RATE, self.iterations), b2=0.9)

        def accuracy(basis: Array | None) -> Array:
            right = self._logits(params, scored, basis).argmax(axis=-1) == scored.target
            return (right | ~scored.counted).all(axis=1).mean()

        def search(size: Array) -> tuple[Array, Array, Array]:
            def basis_of(matrix: Array) -> Array:
                # The first columns of Q depend on the matrix's first columns alone.
                return jnp.linalg.qr(matrix)[0] * (jnp.arange(matrix.shape[1]) < size)[None]

            def loss(matrix: Array, batch: Swaps) -> Array:
                logits = self._logits(params, batch, basis_of(matrix))
                losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.target)
                return losses.mean(where=batch.counted)

            def step(carry: tuple[Array, Any], index: Array) -> tuple[tuple[Array, Any], None]:
                rows = (index * self.batch_size + jnp.arange(self.batch_size)) % len(searched.at)
                gradient = jax.grad(loss)(carry[0], jax.tree.map(lambda x: x[rows], searched))
                update, state = optimizer.update(gradient, carry[1])
                return (carry[0] + update, state), None

            steps = jnp.arange(self.iterations)
            (matrix, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), steps)
            learned, random = jax.lax.map(
                lambda x: accuracy(basis_of(x)), jnp.stack([matrix, start])
            )
            return basis_of(matrix), learned, random

        basis, learned, random = jax.lax.map(search, jnp.array(self.dimensions))
        return Found(basis, learned, random, accuracy(None))

    def _with_vectors(self, params: Any, swaps: Swaps) -> Swaps:
        """With the source's vectors at the site in its place; and the base's in its, if the rest of
        the model reads no others."""

        def vectors(problems: Any, at: Array) -> Float[Array, "pair position width"]:
            found = self.run.apply(params, problems, keep=self.site)[1][self.site]
            return jnp.take_along_axis(found.reshape(*found.shape[:2], -1), at[..., None], axis=1)

        swaps = swaps._replace(source=vectors(swaps.source, swaps.source_at))
        return swaps._replace(base=vectors(swaps.base, swaps.at)) if self._is_last(swaps) else swaps

    def _is_last(self, swaps: Swaps) -> bool:
        is_ours = bool(self.run.network.parts) and swaps.predicts is None
        return is_ours and self.site in OutputStack.of(self.run).row_wise_sites

    def _logits(self, params: Any, swaps: Swaps, basis: Array | None) -> Array:
        """Those that predict the target, once the subspace has the source's value."""

        def swapped(own: Array) -> Array:
            change = swaps.source - own
            return own + (change if basis is None else change @ basis @ basis.T)

        def hook(x: Array) -> Array:
            flat, at = x.reshape(*x.shape[:2], -1), (jnp.arange(len(x))[:, None], swaps.at)
            return flat.at[at].set(swapped(flat[at])).reshape(x.shape)

        if self._is_last(swaps):
            return OutputStack.of(self.run).logits_from(params, self.site, swapped(swaps.base))
        logits = self.run.apply(params, swaps.base, {self.site: hook})
        positions = swaps.at if swaps.predicts is None else swaps.predicts
        return jnp.take_along_axis(logits, positions[..., None], axis=1)


def directions(
    table: pd.DataFrame, seeds: Sequence[int], dimensions: int = 1
) -> NDArray[np.float32]:
    """The subspaces in a table of `interchange`, at its last step, for `edits.interchange`.

    Args:
      table: from `analyze` or `read_table`.
      seeds: the run's, in its order. One that has diverged gets zeros.
      dimensions: which size of subspace.

    Returns:
      Orthonormal rows (seed, dimension, width).
    """
    if (rows := select(last_step(table), "direction", dimensions=dimensions)).empty:
        raise InputError(f"This table has no subspace of {dimensions} dimension(s).")
    for seed in set(seeds) - set(table["seed"]):
        raise InputError(f"This table has no seed {seed}.")
    grid = rows.pivot_table("value", "seed", ["axis", "component"]).reindex(seeds, fill_value=0)
    return grid.to_numpy(np.float32).reshape(len(seeds), dimensions, -1)


class Interchange(AtSite, WithSize):
    """interchange interventions on a learned subspace"""

    name = "interchange"
    bounds: ClassVar = {"direction": (-1, 1), "pairs": POSITIVE, "*": SHARE}
    held_out = (f"*{_ACCURACY}",)
    chance: ClassVar = {_ACCURACY: f"untrained_{_ACCURACY}"}
    unprinted = ("direction",)
    figure = (
        Panel("interchange accuracy", (_ACCURACY, *_CONTROLS), "dimensions"),
        Panel(
            "cosine with the subspace",
            ("contrast_cosine", "pc1_cosine", "random_contrast_cosine"),
            "dimensions",
        ),
    )

    dimensions: tuple[int, ...] = option((), "sizes of subspace (default: 1, 2, 4)", 1, 4096)
    position: int | None = option(None, "the one position at which to interchange", 0, 4096)
    iterations: int = option(300, "steps of the search (default: 300)", 1, 1_000_000)
    batch_size: int = option(128, "problems in a draw or a step (default: 128)", 1, 1_000_000)

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self.samples(run)
        if (variable := samples.subject.variable) is None:
            raise NotEnoughData(
                f"The task {samples.subject.name} names no `variable`, with an answer_if(). "
                "For a mixture, give a part."
            )
        is_whole = variable in samples.test_features
        site = choose_site(run, self.site, whole_problem=is_whole, by_head=True)
        width = int(np.prod(run.activation_shapes[site][1:]))
        sizes = tuple(sorted({*self.dimensions} or {min(x, width) for x in (1, 2, 4)}))
        if sizes[-1] > width:
            raise InputError(f"dimensions must be at most {width}, the width of {site}.")
        swaps = samples.once(swaps_of, site, self.position)
        draws = (np.random.default_rng(x).normal(size=(sizes[-1], width)).T for x in run.seeds)
        start = (np.stack(list(draws)) / width**0.5).astype(np.float32)
        search = Search(run, site, sizes, self.iterations, self.batch_size)
        given = *jax.tree.map(lambda x: x[None], swaps), start
        found = run.map_seeds(search, *given, step=step)
        untrained = samples.kept(
            search, lambda: run.untrained().map_seeds(search, *given, step=step)
        )

        groups: list[list[Group]] = [[] for _ in run.seeds]
        if self.position is None and len(run.activation_shapes[site]) == 2:
            with contextlib.suppress(NotEnoughData):
                groups = groups_by_seed(samples.of_own_problems, step, site, variable)

        def one_seed(
            own: Found, untrained: NDArray, start: NDArray, groups: list[Group]
        ) -> Iterator[Record]:
            yield from records({"pairs": len(swaps[1].at)})
            for index, size in enumerate(sizes):
                where, basis = {"dimensions": size}, own.basis[index, :, :size]
                controls = own.random[index], untrained[index], own.whole_site
                yield from records({_ACCURACY: own.accuracy[index]}, where)
                yield from records(dict(zip(_CONTROLS, controls, strict=True)), where)
                yield from records(_cosines(basis, np.linalg.qr(start[:, :size])[0], groups), where)
                for (axis, component), value in np.ndenumerate(basis.T):
                    at = {"site": site, "axis": axis, "component": component}
                    yield from records({"direction": value}, where | at)

        by_seed = [Found(*parts) for parts in zip(*found, strict=True)]
        return each_seed(run, step, one_seed, by_seed, untrained.accuracy, start, groups)


def _cosines(basis: NDArray, random: NDArray, groups: list[Group]) -> dict[str, float]:
    """With the directions of `alignment`: the contrast's, and each group's first component."""

    def cosine(vector: NDArray, basis: NDArray = basis) -> float:
        return float(np.linalg.norm(vector @ basis) / np.linalg.norm(vector))

    if not groups:
        return {}
    components = (np.linalg.svd(x.centred, full_matrices=False)[2][0] for x in groups)
    return {
        "contrast_cosine": cosine(carry_direction(groups)),
        "pc1_cosine": float(np.mean(list(map(cosine, components)))),
        "random_contrast_cosine": cosine(carry_direction(groups), random),
    }
