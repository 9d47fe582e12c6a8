"""How alike two models' representations are: linear CKA (Kornblith et al. 2019)."""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.heads import Heads
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, healthy, records
from arithjax.analysis.sites import choose_site, named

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


def measure(options: shipped.Similarity, samples: Samples, step: int) -> list[Record]:
    run, found = samples.run, []
    residual = [x for x in run.activation_names if x.endswith(_RESIDUAL) and not options.site]
    sites = tuple(residual or [choose_site(run, options.site)])
    both = (_at_sites(samples, x, sites) for x in (step, run.checkpoint()))
    for site, now, last in zip(sites, *both, strict=True):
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
    heads, patterns = (
        Heads(samples, step, options),
        named(run, "pattern") + named(run, "cross_pattern"),
    )
    for name in patterns if options.heads == "matched" else ():
        heads.matches(name)
    return found + heads.records()


@functools.lru_cache(maxsize=2)
def _at_sites(
    samples: Samples, step: int, sites: tuple[str, ...]
) -> list[dict[int, NDArray[np.float64]]]:
    """Kept, since every checkpoint is compared with the last."""
    return [_vectors(samples, step, site) for site in sites]


def _vectors(samples: Samples, step: int, site: str) -> dict[int, NDArray[np.float64]]:
    """By seed."""
    run, digit = samples.run, samples.digit_at(site)
    problems = samples.held_out(site).problems.take(slice(samples.most(_PROBLEMS)))
    vectors = run.activations(
        problems, site, step, digit=digit, pooled=digit is None, answer_input=samples.answer_input
    )[site]
    each = {run.seeds[index]: normalized(vectors[index]) for index in healthy(run, step)}
    return {seed: x for seed, x in each.items() if x is not None}
