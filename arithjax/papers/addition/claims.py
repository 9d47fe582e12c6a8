"""The addition paper's claims, and questions beyond it, each computed for every seed."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from arithjax import studies
from arithjax.papers.addition import causal, decoding
from arithjax.papers.addition.conditions import MAIN
from arithjax.papers.published import ADDITION
from arithjax.studies import Claim, Results
from arithjax.toolkit import (
    FEWEST_SEEDS_FOR_CORRELATION,
    SHARE,
    SIGNED_SHARE,
    correlation,
)

# Most claims are about a difference of two proportions, which lies between -1 and 1.
above = functools.partial(studies.above, within=SIGNED_SHARE)
below = functools.partial(studies.below, within=SIGNED_SHARE)
direction_and_size = functools.partial(studies.direction_and_size, within=SIGNED_SHARE)

IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, MOST_CARRIES = [0, 1, 2], [3, 4, 5, 6], 6
GROUPS = ("carry_in", "carry_out", "pair", "base_digit", "answer_digit")


class Curve(NamedTuple):
    """One line of the paper's Figure 3: a main condition, retrained, and how it is decoded."""

    condition: str
    decoder: str

    @property
    def label(self) -> str:
        orders = {"random": " in random order", "left_to_right": " from left to right"}
        return MAIN[self.condition] + orders.get(self.decoder, "")


# The paper ranks the curves of Figure 3 in this order, best first.
RETRAINED_RANKING = (
    Curve("mdm_resampled", "random"),
    Curve("ar_resampled", "greedy"),
    Curve("mdm_resampled", "left_to_right"),
    Curve("mdm_c2", "random"),
    Curve("mdm_c2", "left_to_right"),
    Curve("ar_c2", "greedy"),
)


def minibatch_condition(results: Results, name: str) -> str:
    """Names the run of a main condition that used minibatches. At smaller scales, that is
    the main condition itself."""
    return f"{name}_minibatch" if f"{name}_minibatch" in results.configs else name


def main_decoder(name: str) -> str:
    return "random" if name.startswith("mdm") else "greedy"


def accuracy(
    results: Results,
    name: str,
    n_carry: int | list[int] = MOST_CARRIES,
    decoder: str | None = None,
    **groups: int,
) -> pd.Series:
    decoder = decoder or main_decoder(name)
    return results.by_seed(
        "accuracy", name, "exact_match", n_carry=n_carry, decoder=decoder, **groups
    )


def alignment(results: Results, name: str, **groups: int) -> pd.Series:
    return results.by_seed("alignment", name, "linear_alignment", **groups)


def paper_claims(results: Results) -> Iterator[Claim]:
    yield from _accuracy_claims(results)
    yield from _mechanism_claims(results)
    yield from _alignment_claims(results)
    if "retraining" in results.parts:
        yield from _retraining_claims(results)


def further_claims(results: Results) -> Iterator[Claim]:
    if "readings" in results.parts:
        yield from _readings_claims(results)
    if "loss_span" in results.parts:
        yield above(
            "MDM beats AR when both train on the whole sequence",
            "accuracy at 6 carries on C2, MDM with its prompt masked too minus whole-sequence AR",
            accuracy(results, "mdm_c2_sequence") - accuracy(results, "ar_c2_sequence"),
            id="both_whole",
        )
    if "decoding" in results.parts:
        yield from decoding.claims(results)
    if "causal" in results.parts:
        yield from causal.claims(results)
    for name, label in MAIN.items():
        r = correlation(alignment(results, name), accuracy(results, name, OUT_OF_DISTRIBUTION))
        quantity = "Pearson's r over seeds with accuracy at 3 to 6 carries (Fisher's interval)"
        if r.seeds >= FEWEST_SEEDS_FOR_CORRELATION:
            yield Claim(f"Alignment predicts accuracy within {label}", quantity, r, 0, above=True)
    for name in results.configs:
        lookback = results.by_seed(
            "accuracy", name, "lookback_baseline", n_carry=OUT_OF_DISTRIBUTION
        )
        lead = accuracy(results, name, OUT_OF_DISTRIBUTION) - lookback
        yield above(
            f"The lookback rule is beaten by {results.labels[name]}",
            "accuracy at 3 to 6 carries, less the rule's",
            lead,
        )
    flips = {
        metric: _worst(
            pd.DataFrame({n: results.by_seed("steering", n, metric, strength=1) for n in MAIN}),
            worst,
        )
        for metric, worst in (("flip_rate", "min"), ("random_flip_rate", "max"))
    }
    yield above(
        "The carry direction moves the digit by one",
        "share of digits moved, lowest of the four conditions",
        flips["flip_rate"],
        0.5,
        within=SHARE,
        id="steering",
    )
    yield below(
        "A random direction of the same length rarely moves the digit",
        "share of digits moved, highest of the four conditions",
        flips["random_flip_rate"],
        0.5,
        within=SHARE,
        id="alignment/random",
    )


def _readings_claims(results: Results) -> Iterator[Claim]:
    at_six = "accuracy at 6 carries on C2"
    # The whole-sequence run uses minibatches, and is compared with runs that do too.
    ar = accuracy(results, minibatch_condition(results, "ar_c2"))
    mdm = accuracy(results, minibatch_condition(results, "mdm_c2"))
    whole = accuracy(results, "ar_c2_sequence")
    if "ar_c2_minibatch" in results.configs:
        yield from direction_and_size(
            "MDM beats AR at batch 64", f"{at_six}, MDM minus AR", mdm - ar, ADDITION["mdm_lead"]
        )
        full_batch_lead = accuracy(results, "mdm_c2") - accuracy(results, "ar_c2")
        yield above(
            "A full batch widens MDM's lead",
            f"{at_six}, lead with a full batch minus lead at batch 64",
            full_batch_lead - (mdm - ar),
            within=(-2, 2),
            id="readings/batch",
        )
    yield above(
        "A loss on the whole sequence hurts AR",
        f"{at_six}, AR minus whole-sequence AR",
        ar - whole,
        id="readings/loss_span",
    )
    yield from direction_and_size(
        "MDM beats AR with a loss on the whole sequence",
        f"{at_six}, MDM minus whole-sequence AR",
        mdm - whole,
        ADDITION["mdm_lead"],
    )


def _worst(by_condition: pd.DataFrame, how: str) -> pd.Series:
    """A claim about all conditions is judged on each seed's least favourable one."""
    return by_condition.agg(how, axis="columns", skipna=False)


def _accuracy_claims(results: Results) -> Iterator[Claim]:
    ar, ar_resampled, mdm, mdm_resampled = (accuracy(results, name) for name in MAIN)
    seen = pd.DataFrame({name: accuracy(results, name, IN_DISTRIBUTION) for name in MAIN})
    at_six = "accuracy at 6 carries"
    yield above(
        "All models are accurate in distribution",
        "accuracy at 0 to 2 carries, lowest of the four conditions",
        _worst(seen, "min"),
        0.9,
        within=SHARE,
        id="accuracy/seen",
    )
    yield from direction_and_size(
        "MDM beats AR on C2",
        f"{at_six}, MDM minus AR",
        mdm - ar,
        ADDITION["mdm_lead"],
        id="mdm_lead",
    )
    yield above(
        "Resampling improves AR",
        f"{at_six}, resampled minus C2",
        ar_resampled - ar,
        id="accuracy/resampling",
    )
    yield above("Resampling improves MDM", f"{at_six}, resampled minus C2", mdm_resampled - mdm)
    yield from direction_and_size(
        "Resampled models beat MDM on C2",
        f"{at_six}, their mean minus MDM on C2",
        (ar_resampled + mdm_resampled) / 2 - mdm,
        ADDITION["resampled_lead_over_mdm"],
        id="accuracy/resampled_lead",
    )
    yield above(
        "Resampling narrows MDM's lead",
        f"{at_six}, lead on C2 minus lead when resampled",
        (mdm - ar) - (mdm_resampled - ar_resampled),
        within=(-2, 2),
    )


def _mechanism_claims(results: Results) -> Iterator[Claim]:
    for name in "ar_c2", "mdm_c2":
        for metric, kind in (
            ("carry_state_share", "carry-state failures"),
            ("missed_carry_share", "missed carries"),
        ):
            share, published = (
                results.by_seed("failures", name, metric),
                ADDITION["failures"][name][metric],
            )
            yield above(
                f"Most failures of {MAIN[name]} are {kind}",
                "their share of the failures at c_2",
                share,
                0.5,
                published,
                within=SHARE,
                id=f"{metric}/{name}",
            )
    ar, mdm = (results.by_seed("failures", name, "failure_rate") for name in ("ar_c2", "mdm_c2"))
    yield above(
        "MDM fails less often than AR on C2",
        "failure rate at c_2, AR minus MDM",
        ar - mdm,
        id="fewer_failures",
    )

    def pair_lead(name: str) -> pd.Series:
        within = pd.DataFrame(
            {g: results.by_seed("geometry", name, "s_within", group=g) for g in GROUPS}
        )
        return within["pair"] - within.drop(columns="pair").max(axis="columns")

    leads = pd.DataFrame({name: pair_lead(name) for name in MAIN})
    yield above(
        "Attention groups by digit pair in all models",
        "S_within by pair minus the next highest, lowest of the four conditions",
        _worst(leads, "min"),
        id="groups_by_pair",
    )
    before, after = (
        pd.DataFrame(
            {name: results.by_seed("svm_decoding", name, "accuracy", site=site) for name in MAIN}
        )
        for site in ("post_attention", "post_mlp")
    )
    svm = ADDITION["svm"].values()
    yield below(
        "The digit is weakly decodable before the MLP",
        "SVM accuracy, highest of the four conditions",
        _worst(before, "max"),
        0.5,
        max(row["post_attention"] for row in svm),
        within=SHARE,
        id="svm/before",
    )
    yield above(
        "The digit is decodable after the MLP",
        "SVM accuracy, lowest of the four conditions",
        _worst(after, "min"),
        0.95,
        min(row["post_mlp"] for row in svm),
        within=SHARE,
        id="svm/after",
    )


def _alignment_claims(results: Results) -> Iterator[Claim]:
    cosines = pd.DataFrame(
        {name: results.by_seed("alignment", name, "pc1_cosine") for name in MAIN}
    )
    lowest = min(mean for mean, _ in ADDITION["pc1_cosine"].values())
    yield above(
        "PC1 is the carry direction",
        "their cosine, lowest of the four conditions",
        _worst(cosines, "min"),
        0.98,
        lowest,
        within=SHARE,
        id="alignment/pc1",
    )
    for statement, higher, lower in (
        ("MDM aligns the carry better than AR on C2", "mdm_c2", "ar_c2"),
        ("Resampling raises AR's alignment", "ar_resampled", "ar_c2"),
        ("Resampling raises MDM's alignment", "mdm_resampled", "mdm_c2"),
    ):
        published = ADDITION["linear_alignment"][higher][0] - ADDITION["linear_alignment"][lower][0]
        gain = alignment(results, higher) - alignment(results, lower)
        yield from direction_and_size(
            statement,
            f"alignment, {MAIN[higher]} minus {MAIN[lower]}",
            gain,
            published,
            id=f"alignment/{higher}",
        )
    fixed, resampled = (
        results.by_seed("gaussian_theory", name, "measured_error", perturbation_norm=4)
        for name in ("ar_c2", "ar_resampled")
    )
    yield above(
        "Resampling makes AR's carry boundary more robust",
        "error at perturbation norm 4, C2 minus resampled",
        fixed - resampled,
        id="robust_boundary",
    )


def retrained_lead(
    results: Results, higher: Curve, lower: Curve, n_carry: int = MOST_CARRIES, id: str = ""
) -> Claim:
    """Returns the claim that one curve of Figure 3 lies above another at `n_carry` carries."""

    def score(curve: Curve) -> pd.Series:
        return accuracy(results, f"{curve.condition}_retrain", n_carry, curve.decoder)

    return above(
        f"After retraining, {higher.label} beats {lower.label}",
        f"difference in accuracy at {n_carry} carries",
        score(higher) - score(lower),
        id=id,
    )


def _retraining_claims(results: Results) -> Iterator[Claim]:
    for higher, lower in itertools.pairwise(RETRAINED_RANKING):
        yield retrained_lead(results, higher, lower)
    ar_c2 = Curve("ar_c2", "greedy")
    yield retrained_lead(results, Curve("mdm_c2", "random"), ar_c2, id="retrained/mdm")
    yield retrained_lead(results, Curve("ar_resampled", "greedy"), ar_c2, id="retrained/resampled")
