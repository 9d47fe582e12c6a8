"""The Collatz paper's claims as quantities of each seed, by the part of the study that has them."""

import functools
from collections.abc import Iterator

import numpy as np

from arithjax import studies
from arithjax.papers.censoring import censored
from arithjax.papers.collatz.conditions import (
    REFERENCE,
    base_24_grafts,
    depth_name,
    paper_optimizer_name,
)
from arithjax.papers.collatz.measures import accuracy, plateau_step, probe, speedup, steps_to
from arithjax.papers.published import COLLATZ
from arithjax.studies import Claim, Results
from arithjax.toolkit import POSITIVE, SHARE, SIGNED_SHARE

# Most claims are about a difference of two shares.
above = functools.partial(studies.above, within=SIGNED_SHARE)
below = functools.partial(studies.below, within=SIGNED_SHARE)
direction_and_size = functools.partial(studies.direction_and_size, within=SIGNED_SHARE)

_SECOND = COLLATZ["second_version"]
_BASES = {
    int(base): dict(zip(("all", "even", "odd"), row, strict=True))
    for base, row in COLLATZ["bases"].items()
}


def paper_claims(results: Results) -> Iterator[Claim]:
    for part, of_part in _BY_PART.items():
        if part in results.parts:
            yield from of_part(results)


def further_claims(results: Results) -> Iterator[Claim]:
    if "probes" in results.parts:
        step = plateau_step(results)
        gain = probe(results, "parity", step) - probe(results, "parity", step, "untrained_accuracy")
        yield above(
            "Training, not the architecture, makes parity readable",
            f"probe at step {step:,}, trained minus untrained encoder",
            gain,
        )
    if "interventions" in results.parts:
        yield _faster(
            results,
            "A trained encoder is faster than a frozen random one",
            "steps to 70%, random over transplant",
            ("encoder_transplant", "random_encoder"),
        )
        gain = accuracy(results, "encoder_transplant") - accuracy(results, "random_encoder")
        yield above(
            "A trained encoder ends higher than a frozen random one",
            "final accuracy, transplant minus random",
            gain,
        )
    for base in (2, 3) if "optimizer" in results.parts else ():
        if (paper := paper_optimizer_name(base, results.scale)) != f"base_{base}":
            gain = accuracy(results, f"base_{base}") - accuracy(results, paper)
            yield above(
                f"A tuned optimizer rescues base {base}",
                "final accuracy, tuned minus paper's optimizer",
                gain,
                id=f"optimizer/{base}",
            )


def _probes(results: Results) -> Iterator[Claim]:
    step = plateau_step(results)
    at = f"at step {step:,}, when the training set is fitted"
    lead = probe(results, "parity", step) - results.by_seed(
        "accuracy", "scratch", "exact_match", branch="all", step=step
    )
    published = COLLATZ["early_parity_probe"] - COLLATZ["early_accuracy"]
    yield from direction_and_size(
        "The parity probe runs ahead of accuracy",
        f"probe minus exact match {at}",
        lead,
        published,
        id="probes/ahead",
    )
    yield above(
        "Coarse residues come before fine ones",
        f"bit 2's probe minus bit 4's {at}",
        probe(results, "bit_2", step) - probe(results, "bit_4", step),
        id="probes/coarse_first",
    )
    drop, random = (
        results.by_seed("erasure", "scratch", m, step=step) for m in ("drop", "random_drop")
    )
    yield above(
        "Erasing parity hurts on the plateau",
        f"drop minus a random direction's {at}",
        drop - random,
        0,
        COLLATZ["erasure_peak_drop"],
        id="probes/erasure",
    )
    late, published = (
        results.by_seed("erasure", "scratch", "drop"),
        COLLATZ["erasure_peak_drop"] - COLLATZ["erasure_late_drop"],
    )
    yield above(
        "... and less at the end", "that drop minus the final drop", drop - late, 0, published
    )


def _faster(
    results: Results, statement: str, quantity: str, pair: tuple[str, str], id: str = ""
) -> Claim:
    claim = above(statement, quantity, speedup(results, *pair), 1, within=POSITIVE, id=id)
    return _censored(results, claim, *pair)


def _censored(results: Results, claim: Claim, name: str, over: str) -> Claim:
    return censored(claim, steps_to(results, over), steps_to(results, name))


def _interventions(results: Results) -> Iterator[Claim]:
    scratch, final = accuracy(results, "scratch"), COLLATZ["final"]
    pair = "encoder_transplant", "scratch"
    both = direction_and_size(
        "An encoder transplant speeds up grokking",
        "steps to 70%, scratch over transplant",
        speedup(results, *pair),
        COLLATZ["transplant_speedup"],
        no_effect=1,
        within=POSITIVE,
        id="interventions/speed",
    )
    yield from (_censored(results, claim, *pair) for claim in both)
    for name, label in (
        ("encoder_transplant", "An encoder transplant"),
        ("decoder_rewind", "Rewind"),
    ):
        yield from direction_and_size(
            f"{label} ends higher than scratch",
            "difference in final accuracy",
            accuracy(results, name) - scratch,
            final[name] - final["scratch"],
            id=f"interventions/{name}",
        )
    lead = _SECOND["final"]["encoder_transplant"] - _SECOND["final"]["scratch"]
    yield above(
        "A transplant's lead is as large as in the second version",
        "final accuracy, encoder transplant minus scratch",
        accuracy(results, "encoder_transplant") - scratch,
        lead,
        lead,
        id="interventions/second_version",
    )
    yield _faster(
        results,
        "Rewind shortens the plateau",
        "steps to 70%, scratch over rewind",
        ("decoder_rewind", "scratch"),
        id="interventions/plateau",
    )
    yield below(
        "A decoder transplant hurts",
        "final accuracy, transplant minus scratch",
        accuracy(results, "decoder_transplant") - scratch,
        id="interventions/decoder",
    )
    gap = accuracy(results, "scratch", "even") - accuracy(results, "scratch", "odd")
    yield above(
        "The odd branch is harder in base 8",
        "final accuracy of scratch, even minus odd",
        gap,
        0,
        _BASES[8]["even"] - _BASES[8]["odd"],
        id="interventions/odd",
    )


def _bases(results: Results) -> Iterator[Claim]:
    yield below(
        "Base 2 fails",
        "final accuracy",
        accuracy(results, "base_2"),
        0.5,
        _BASES[2]["all"],
        within=SHARE,
        id="bases/2",
    )
    ratio = results.by_seed("representation", "base_2", "participation_ratio")
    yield below(
        "Base 2's representation collapses",
        "final participation ratio",
        ratio,
        2,
        COLLATZ["base_2"]["ratio_after"],
        within=POSITIVE,
        id="bases/collapse",
    )
    yield below(
        "Base 3 does badly",
        "final accuracy",
        accuracy(results, "base_3"),
        0.7,
        _BASES[3]["all"],
        within=SHARE,
        id="bases/3",
    )
    mixed, powers = (6, 12, 18, 24, 36, 48), (4, 8, 16, 32)
    ours = [
        sum(accuracy(results, f"base_{b}", "odd") for b in group) / len(group)
        for group in (mixed, powers)
    ]
    theirs = [sum(_BASES[b]["odd"] for b in group) / len(group) for group in (mixed, powers)]
    yield above(
        "Bases divisible by 6 ease the odd branch",
        "mean odd accuracy, those bases minus 4, 8, 16 and 32",
        ours[0] - ours[1],
        0,
        theirs[0] - theirs[1],
        id="bases/6",
    )


def _depth(results: Results) -> Iterator[Claim]:
    odd = {
        depth: accuracy(results, depth_name(depth, results.scale), "odd") for depth in (1, 2, 4, 6)
    }
    published = COLLATZ["depth_odd"]
    yield above(
        "Four decoder layers beat one",
        "difference in odd accuracy",
        odd[4] - odd[1],
        0,
        published["4"] - published["1"],
        id="depth/4",
    )
    yield above(
        "... and beat one of equal parameter count",
        "difference in odd accuracy",
        odd[4] - accuracy(results, "width_control", "odd"),
        0,
        published["4"] - published["width_control"],
    )
    # The paper's "not monotonic" needs both a fall and a rise: a steady trend passes their mean.
    yield above(
        "Accuracy dips at two decoder layers",
        "odd accuracy, the lower of depths 1 and 4 minus depth 2",
        odd[1].combine(odd[4], np.minimum) - odd[2],
        id="depth/2",
    )


def _distributions(results: Results) -> Iterator[Claim]:
    for statement, name, branch in (
        ("Training on short carries hurts the odd branch", "short_carry", "odd"),
        ("Carry-stratified training crowds out the even branch", "carry_stratified", "even"),
    ):
        loss = accuracy(results, REFERENCE, branch) - accuracy(results, name, branch)
        published = _BASES[8][branch] - COLLATZ["exposure"][name][branch]
        yield from direction_and_size(
            statement,
            f"{branch} accuracy, uniform minus {results.labels[name]}",
            loss,
            published,
            id=f"distributions/{name}",
        )


def _transfer(results: Results) -> Iterator[Claim]:
    published = COLLATZ["transfer"]
    to_gcd = accuracy(results, "gcd") - accuracy(results, "collatz_to_gcd")
    yield above(
        "A Collatz encoder transfers poorly to GCD",
        "final accuracy, scratch minus transfer",
        to_gcd,
        0,
        published["gcd"] - published["collatz_to_gcd"],
        id="transfer/to_gcd",
    )
    to_collatz = accuracy(results, REFERENCE) - accuracy(results, "gcd_to_collatz")
    yield above(
        "A GCD encoder transfers poorly to Collatz",
        "final accuracy, scratch minus transfer",
        to_collatz,
        0,
        published["collatz"] - published["gcd_to_collatz"],
        id="transfer/to_collatz",
    )


def _across_bases(results: Results) -> Iterator[Claim]:
    published = _SECOND["base_2"]["base_24_encoder"][0] - _SECOND["base_2"]["scratch"][0]
    for scratch, grafted in base_24_grafts(results.scale).items():
        papers = scratch == paper_optimizer_name(2, results.scale)
        yield above(
            "Base 24's encoder helps base 2" + ("" if papers else " under a tuned optimizer"),
            "final accuracy, graft minus scratch",
            accuracy(results, grafted) - accuracy(results, scratch),
            0,
            published if papers else None,
            id=f"across_bases/{scratch}",
        )


_BY_PART = {
    "probes": _probes,
    "interventions": _interventions,
    "bases": _bases,
    "depth": _depth,
    "distributions": _distributions,
    "transfer": _transfer,
    "across_bases": _across_bases,
}
