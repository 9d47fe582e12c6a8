"""Activation patching: how much of a clean problem's answer does one piece of it bring back?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpy.typing import NDArray

from arithjax import Run
from arithjax.analysis.pairs import LEAST_DIFFERENCE, Pairs, pairs_of
from arithjax.tasks import Problems
from arithjax.toolkit import (
    EACH_SEED,
    POSITIVE,
    SHARE,
    MakePanels,
    OfHeads,
    Record,
    Unchecked,
    WithContrast,
    WithSize,
    each_seed,
    every_layer,
    head_axis,
    heat_map,
    last_step,
    nth_line,
    option,
    points,
    position_axis,
    records,
    select,
    token_ticks,
    with_parts,
)

# The share of the logit difference that a head must bring back, to be said to carry it alone.
ENOUGH = 0.8
# Patches that are vmapped together, and so share the work before their site.
_AT_ONCE = 4


class Swept(NamedTuple):
    """Logit differences: clean, corrupted, and corrupted with each of `masks_of` patched in."""

    clean: Any
    corrupted: Any
    patched: Any


def masks_of(site: str, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """(head, position + 1, *shape), broadcast: each position alone, and last all of them."""
    indices, heads = np.indices(shape, sparse=True), head_axis(site)
    at, head = indices[position_axis(site)], 0 if heads is None else indices[heads]
    where = [*(at == position for position in range(at.size)), at >= 0]
    return np.array(
        [[mask & (head == number) for mask in where] for number in range(np.size(head))]
    )


@dataclass(frozen=True)
class Sweep:
    """One seed's every patch of one site, as one program."""

    run: Run
    site: str
    exact: bool

    def __call__(self, params: Any, pairs: Pairs) -> Swept:
        def difference(problems: Problems, edit: Any = None) -> tuple[Float[Array, " pair"], Array]:
            hooks = {self.site: edit} if edit else {}
            logits, kept = self.run.apply(params, problems, hooks, keep=self.site)
            return pairs.difference(logits), kept[self.site]

        def edited(edit: Any) -> Float[Array, " pair"]:
            return difference(pairs.corrupted, edit)[0]

        (clean, source), (corrupted, own) = difference(pairs.clean), difference(pairs.corrupted)
        masks = masks_of(self.site, own.shape[1:])
        flat = masks.reshape(-1, *masks.shape[2:])
        if self.exact:

            def patch(mask: Array) -> Array:
                return edited(lambda x: jnp.where(mask[None], source, x))

            patched = jax.lax.map(patch, flat, batch_size=_AT_ONCE).T
        else:
            slope = jax.grad(lambda x: edited(lambda _: x).sum())(own)
            spanned = tuple(axis for axis in range(1, own.ndim) if flat.shape[axis] == 1)
            change = ((source - own) * slope).sum(spanned).reshape(len(own), -1)
            patched = corrupted[:, None] + change @ flat.reshape(len(flat), -1).T.astype("f")
        return Swept(clean, corrupted, patched.reshape(-1, *masks.shape[:2]))


class Patching(OfHeads, WithContrast, WithSize):
    """activation patching by layer, head and position"""

    name = "patching"
    bounds: ClassVar = OfHeads.bounds | {"one_head_suffices": SHARE, "*pairs": POSITIVE}
    by_head = (*OfHeads.by_head, "effect", "whole_effect")
    unprinted = (*OfHeads.unprinted, "effect")

    corrupted: Unchecked | None = option(
        None, "for patching and edges, a file with a corrupted problem for each of --problems"
    )
    method: Literal["exact", "attribution"] = option(
        "exact", "exact; or its linear estimate: attribution for patching, eap_ig for edges"
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        sites, heads = every_layer(run, self.site or "head_mix"), self.matched_heads(run, step)
        clean, pairs, counts = pairs_of(self.samples(run), self.corrupted, self.contrast)
        effects = {}
        roles = {site: run.roles(clean, site) for site in sites}
        for site in sites:
            sweep = Sweep(run, site, self.method == "exact")
            swept = run.map_seeds(sweep, pairs, step=step, by_problem=True)
            high, low, patched = (x.astype(float) for x in swept)
            gain = _by_role(patched - low[..., None, None], roles[site].at)
            effects[site] = gain if head_axis(site) is None else heads.arrange(site, gain, axis=1)

        def one_seed(high: float, low: float, *gains: NDArray) -> Iterator[Record]:
            ends = {"clean_logit_difference": high, "corrupted_logit_difference": low}
            yield from records(ends | counts)
            if abs(high - low) < LEAST_DIFFERENCE:
                return
            of_heads = []
            for site, gain in zip(sites, gains, strict=True):
                for head, (*by_position, whole) in enumerate(gain / (high - low)):
                    where: Record = {"site": site}
                    if head_axis(site) is not None:
                        where["head"] = head
                        of_heads.append(whole)
                    yield from records({"whole_effect": whole}, where)
                    for position, effect in enumerate(by_position):
                        at = {"position": position, "token": roles[site].labels[position]}
                        yield from records({"effect": effect}, where | at)
            if of_heads:
                top = max(of_heads)
                yield from records({"top_head_effect": top, "one_head_suffices": top >= ENOUGH})

        ends = high.mean(axis=1), low.mean(axis=1)
        return each_seed(run, step, one_seed, *ends, *effects.values()) + heads.records()

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        effects, whole = (
            with_parts(select(last_step(table), x)) for x in ("effect", "whole_effect")
        )
        # An encoder's positions are not its decoder's.
        stacks = [rows for _, rows in effects.groupby(effects["site"].str.startswith("decoder."))]
        height = 1.6 + 0.22 * effects["part"].nunique() / max(len(stacks), 1)
        *maps, bars = panels(len(stacks) + 1, columns=1, height=max(height, 2.6))
        limit = effects.groupby(["part", "position"])["value"].mean().abs().max()
        for axes, rows in zip(maps, stacks, strict=True):
            image = heat_map(axes, rows, "part", "position", cmap="RdBu_r", vmin=-limit, vmax=limit)
            token_ticks(axes.xaxis, rows, "position", "token")
            axes.set(xlabel="position", ylabel="")
            axes.figure.colorbar(image, label="mean effect")
        points(bars, {EACH_SEED: (whole, nth_line(0))}, "part")
        bars.set(ylabel="effect of all positions")

    def findings(self, table: pd.DataFrame) -> list[str]:
        alone = select(last_step(table), "one_head_suffices")["value"]
        said = (
            f"In {alone.sum():.0f} of {len(alone)} seed(s), one head alone brings back at least "
            f"{ENOUGH:.0%} of the logit difference."
        )
        return ([said] if len(alone) else []) + super().findings(table)


def _by_role(gains: NDArray, role: NDArray) -> NDArray[np.float64]:
    """The mean over pairs of (seed, pair, head, position + 1). One without a role gains nothing."""
    has_role = role[..., None] == np.arange(role.max() + 1)
    by_role = gains[..., :-1] @ has_role.astype(float)
    return np.concatenate([by_role, gains[..., -1:]], axis=3).mean(axis=1)
