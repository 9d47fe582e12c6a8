"""How alike two models' representations are: linear CKA (Kornblith et al. 2019)."""

import itertools
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax import Run
from arithjax.toolkit import (
    SIGNED_SHARE,
    AtSite,
    MakePanels,
    OfHeads,
    Panel,
    Record,
    Samples,
    WithSize,
    choose_site,
    draw_panel,
    heat_map,
    last_step,
    named,
    records,
    select,
    share_axis,
)

_PROBLEMS, _FEWEST_PROBLEMS = 1000, 4
_RESIDUAL = ("post_attention", "post_mlp")


def normalized(vectors: NDArray) -> NDArray[np.float64] | None:
    """Vectors (problem, width), centred and scaled for `cka`; None if too little varies."""
    centred = vectors - vectors.mean(axis=0, dtype=float)
    if len(vectors) < _FEWEST_PROBLEMS or not np.ptp(vectors, axis=0).any():
        return None
    return centred / own**0.25 if (own := cka(centred, centred)) > 0 else None


def cka(first: NDArray, second: NDArray) -> float:
    """Of `normalized` vectors. It is 1 if one set is the other, rotated and scaled.

    This is Song et al.'s (2012) unbiased HSIC, which leaves out each problem's similarity with
    itself. With that in, wide and unrelated sets look alike.
    """
    count, (own, other) = len(first), (np.square(x).sum(axis=1) for x in (first, second))
    correction = own.sum() * other.sum() / (count - 1) - count * own @ other
    return float(np.square(first.T @ second).sum() + correction / (count - 2))


class Similarity(OfHeads, AtSite, WithSize):
    """linear CKA between seeds and checkpoints"""

    name = "similarity"
    bounds: ClassVar = OfHeads.bounds | {"*cka*": SIGNED_SHARE}
    unprinted = (*OfHeads.unprinted, "cka")
    pairwise = ("cka_between_seeds",)
    chance: ClassVar = {"shuffled_cka": 0}

    def measure(self, run: Run, step: int) -> list[Record]:
        samples, found = self.samples(run), []
        residual = [x for x in run.activation_names if x.endswith(_RESIDUAL) and not self.site]
        sites = tuple(residual or [choose_site(run, self.site)])
        for site in sites:
            last = samples.once(_vectors, run.checkpoint(), site)
            now = last if step == run.checkpoint() else _vectors(samples, step, site)
            between = {
                pair: cka(*map(now.__getitem__, pair)) for pair in itertools.combinations(now, 2)
            }
            between |= {(b, a): value for (a, b), value in between.items()}
            for seed, own in now.items():
                where, others = {"seed": seed, "site": site}, [x for x in now if x != seed]
                if others:
                    found += records(
                        {"cka_between_seeds": np.mean([between[seed, x] for x in others])}, where
                    )
                shuffled = np.random.default_rng(seed).permutation(own)
                found += records({"shuffled_cka": cka(own, shuffled)}, where)
                if seed in last:
                    found += records({"cka_with_last": cka(own, last[seed])}, where)
                for other in others:
                    found += records({"cka": between[seed, other]}, where | {"other_seed": other})
        heads = self.matched_heads(run, step)
        patterns = named(run, "pattern") + named(run, "cross_pattern")
        for name in patterns if self.heads == "matched" else ():
            heads.matches(name)
        return found + heads.records()

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        pairs = select(last_step(table), "cka")
        shown = ["cka_between_seeds"] if len(pairs) else []
        shown += ["cka_with_last"] if table["step"].nunique() > 1 or pairs.empty else []
        made = panels(len(shown) + (1 if len(pairs) else 0), height=4.4)
        for axes, metric in zip(made, shown, strict=False):
            draw_panel(axes, table, Panel("", (metric,), "site"))
            share_axis(axes, metric.replace("cka", "CKA").replace("_", " "))
        if len(pairs):
            rows = pairs[pairs["site"] == pairs["site"].iloc[-1]].sort_values("seed")
            image = heat_map(made[-1], rows, "seed", "other_seed", vmin=0, vmax=1)
            made[-1].set_title(f"at {rows['site'].iloc[0]}")
            made[-1].figure.colorbar(image, label="CKA")


def _vectors(samples: Samples, step: int, site: str) -> dict[int, NDArray[np.float64]]:
    """By seed."""
    problems = samples.held_out(site).problems.take(slice(samples.most(_PROBLEMS)))
    by_seed = zip(samples.run.seeds, samples.activations(problems, site, step), strict=True)
    each = {
        seed: normalized(x) for seed, x in itertools.compress(by_seed, samples.run.healthy(step))
    }
    return {seed: x for seed, x in each.items() if x is not None}
