"""The Collatz study and its report, in the paper's order."""

from collections.abc import Iterator
from typing import ClassVar

from arithjax import Task
from arithjax.analysis.predictability import local_predictability
from arithjax.papers.collatz import claims, conditions, figures, measures
from arithjax.papers.collatz.conditions import (
    BASES,
    DEPTHS,
    DISTRIBUTIONS,
    INTERVENTIONS,
    OPTIMIZER_BASES,
    REFERENCE,
    base_24_grafts,
    depth_name,
    paper_optimizer_name,
)
from arithjax.papers.published import COLLATZ, FIXED, about
from arithjax.studies import Claim, Condition, Results, Section, Shown, Study
from arithjax.toolkit import BANDS, POSITIVE, SHARE, estimate, interval

_POINTS = "Small dots are seeds, large dots their means, and lines 95% intervals."
_SECOND = COLLATZ["second_version"]
_TERMS = {
    "Scratch": "training both halves of the model from random weights.",
    "Transplant": "a trained encoder or decoder, frozen, beside a fresh other half.",
    "Rewind": "the trained encoder, frozen, with the decoder put back to an early checkpoint.",
    "Probe": "a linear classifier of a fact about the input, from the encoder's output.",
    "Plateau": "the time when the training set is fitted, and held-out accuracy is still low.",
    "Odd branch": "odd inputs n, whose answer is 3n + 1. Even ones go to n / 2.",
    "Participation ratio": "about how many dimensions the encoder's output uses.",
    "Carry depth": "the number of digits at which computing 3n + 1 carries.",
    "GCD": "the greatest common divisor, as a second task.",
}


def _final(results: Results, name: str, branch: str = "all") -> str:
    return interval(estimate(measures.accuracy(results, name, branch), SHARE), spread=True)


def _branches(results: Results, name: str) -> dict[str, str]:
    return {branch.title(): _final(results, name, branch) for branch in ("all", "even", "odd")}


def _spread(start: str) -> str:
    """The second version's accuracy in base 2."""
    return " ± ".join(map(str, _SECOND["base_2"][start]))


def _probes(results: Results) -> Iterator[Shown]:
    step = measures.plateau_step(results)
    yield (
        "probe_against_accuracy",
        f"Figure 1. {BANDS} Published, at step 2,000: probe {COLLATZ['early_parity_probe']}, "
        f"exact match {COLLATZ['early_accuracy']}.",
        figures.probe_against_accuracy(results),
    )
    caption = f"Figures 4A and 10: probes on the pooled final encoder states. {BANDS}"
    yield ("probes", caption, figures.probes_over_training(results))
    caption = "Figure 4B: probes by layer, once the training set is fitted. Means over seeds."
    yield ("probe_heat_map", caption, figures.probe_heat_map(results, step))
    published = {"parity": COLLATZ["early_parity_probe"], "bit_4": COLLATZ["early_bit_4_probe"]}
    controls = {
        "Ours": "accuracy",
        "Untrained encoder": "untrained_accuracy",
        "Shuffled labels": "shuffled_accuracy",
    }
    rows = [
        {"Target": target}
        | {
            label: interval(estimate(measures.probe(results, target, step, metric), SHARE))
            for label, metric in controls.items()
        }
        | {"Published, step 2,000": published.get(target, "")}
        for target in results.configs["scratch"].task.probed
    ]
    yield ("probes", f"Probe accuracy at step {step:,}, with its controls.", rows)
    yield (
        "erasure",
        f"Figure 6: parity erasure. {BANDS} Published: the drop peaks at "
        f"{COLLATZ['erasure_peak_drop']} on the plateau, then falls to "
        f"{COLLATZ['erasure_late_drop']}.",
        figures.erasure(results),
    )


def _interventions(results: Results) -> Iterator[Shown]:
    yield (
        "rewind",
        f"Figure 5. {BANDS}",
        figures.interventions(results, ["scratch", "decoder_rewind"]),
    )
    summary, seeds = [], []
    for name in "scratch", *INTERVENTIONS:
        steps, fit = (
            measures.steps_to(results, name),
            measures.steps_to(results, name, measures.FITTED, "train"),
        )
        summary.append(
            {
                "Condition": results.label(name),
                "Final accuracy": _final(results, name),
                "Published final": COLLATZ["final"].get(name, ""),
                "Second version": _SECOND["final"].get(name, ""),
                "Steps to fit the training set": interval(estimate(fit, POSITIVE))
                if fit.count()
                else "never",
                "Steps to 70%": interval(estimate(steps, POSITIVE)) if steps.count() else "never",
                "Seeds that never reach 70%": steps.isna().sum(),
                "Published steps": COLLATZ["steps_to_70"].get(name, ""),
            }
        )
        low, high = (
            results.by_seed("accuracy", name, f"interval_{end}", branch="all")
            for end in ("low", "high")
        )
        row = {
            f"Seed {seed}": f"{x:.3f} [{low[seed]:.3f}, {high[seed]:.3f}]"
            for seed, x in measures.accuracy(results, name).items()
        }
        others = ", ".join(map(str, COLLATZ["other_seeds"].get(name, ())))
        seeds.append(
            {"Condition": results.label(name), **row, "Published, two extra seeds": others}
        )
    yield (
        "interventions",
        "Held-out exact match. Steps are over the seeds that get there; fitted means 95%.",
        summary,
    )
    yield (
        "table_2",
        "Table 2: each seed's final accuracy, with its Clopper-Pearson interval.",
        seeds,
    )
    yield ("each_seed", "Figures 8 and 9: a line for each seed.", figures.each_seed(results))
    yield (
        "difficulty",
        f"Final accuracy by carry depth and output length. {BANDS}",
        figures.difficulty(results),
    )


def _bases(results: Results) -> Iterator[Shown]:
    rows = []
    for base in BASES:
        name, published = f"base_{base}", COLLATZ["bases"][str(base)]
        task = results.configs[name].task
        assert isinstance(task, Task)
        entropy = [local_predictability(task, branch) for branch in ("even", "odd")]
        rows.append(
            {"Base": results.label(name, str(base)), **_branches(results, name)}
            | {"Published: all, even, odd": ", ".join(f"{x:.3f}" for x in published)}
            | {
                "Digit accuracy": f"{digits.mean():.3f}"
                if len(digits := results.by_seed("accuracy", name, "digit_accuracy"))
                else ""
            }
            | {"Entropy: even, odd": ", ".join(f"{x:.3f}" for x in entropy)}
        )
    caption = "Table 1: final exact match. Entropy is in bits; lower is more locally predictable."
    caption += (
        f" The paper's second version has {_spread('scratch')} in base 2, and "
        f"{_SECOND['small_model']} in base 8 for 1 + 1 layers of width 128."
    )
    yield ("table_1", caption, rows)
    yield ("bases", f"Final accuracy by base. {_POINTS}", figures.bases(results))


def _optimizer(results: Results) -> Iterator[Shown]:
    collapse = COLLATZ["base_2"]
    yield (
        "optimizers",
        f"A line for each seed. Published for base 2: a peak of {collapse['peak']} and then 0, a "
        f"participation ratio that falls from "
        f"{collapse['ratio_before']} to {collapse['ratio_after']}, "
        f"and a checkpoint cosine of {collapse['checkpoint_cosine']}.",
        figures.optimizers(results),
    )
    rows = [
        {
            "Run": results.label(name),
            **_branches(results, name),
            "Published, all": COLLATZ["bases"][str(base)][0],
        }
        for base in OPTIMIZER_BASES
        for name in dict.fromkeys([f"base_{base}", paper_optimizer_name(base, results.scale)])
    ]
    yield (
        "optimizers",
        "Final exact match on one model. The runs' table has each optimizer and its steps.",
        rows,
    )


def _depth(results: Results) -> Iterator[Shown]:
    keys = {depth_name(depth, results.scale): str(depth) for depth in DEPTHS} | {
        "width_control": "width_control"
    }
    labels = keys | {"width_control": "1, wide"}
    rows = [
        {
            "Decoder layers": results.label(name, labels[name]),
            "Parameters": f"{results.by_seed('size', name, 'parameters').max():,.0f}",
            **_branches(results, name),
            "Published even": "" if name == "width_control" else COLLATZ["depth_even"],
            "Published odd": COLLATZ["depth_odd"][key],
        }
        for name, key in keys.items()
    ]
    yield ("depth", "Final exact match. The wide model has the parameter count of depth 4.", rows)
    yield ("depth", f"Figure 7A. {_POINTS}", figures.by_branch(results, labels, "decoder layers"))


def _distributions(results: Results) -> Iterator[Shown]:
    rows = [
        {
            "Distribution": results.label(name, label),
            **_branches(results, name),
        }
        | {
            f"Published {branch}": COLLATZ["exposure"].get(name, {}).get(branch, "")
            for branch in ("even", "odd")
        }
        for name, label in ({REFERENCE: "uniform"} | DISTRIBUTIONS).items()
    ]
    yield ("exposure", "Final exact match on the same uniform held-out set.", rows)
    yield ("exposure", f"Figure 7B. {_POINTS}", figures.exposure(results))


def _transfer(results: Results) -> Iterator[Shown]:
    rows = [
        {
            "Run": results.label(name),
            "Ours": _final(results, name),
            "Published": COLLATZ["transfer"][key],
        }
        for name, key in {
            "gcd": "gcd",
            "collatz_to_gcd": "collatz_to_gcd",
            REFERENCE: "collatz",
            "gcd_to_collatz": "gcd_to_collatz",
        }.items()
    ]
    for value in results.by_seed("accuracy", "gcd", "always_one_baseline", kind="all").iloc[:1]:
        rows.insert(2, {"Run": "GCD, always answering 1", "Ours": f"{value:.3f}"})
    yield ("transfer", "Final exact match.", rows)
    caption = (
        "Section 5.5: a line for each seed, on the training log's share of the held-out problems. "
        "The table and the baseline use them all."
    )
    yield ("transfer", caption, figures.transfer(results))


def _across_bases(results: Results) -> Iterator[Shown]:
    papers = paper_optimizer_name(2, results.scale)
    rows = [
        {"Run": results.label(name), **_branches(results, name)}
        | {"Published, second version": _spread(start) if scratch == papers else ""}
        for scratch, grafted in base_24_grafts(results.scale).items()
        for name, start in ((scratch, "scratch"), (grafted, "base_24_encoder"))
    ]
    caption = (
        "Final exact match. Assumed: the encoder's layers are copied and frozen, and its token and "
        "position embeddings start afresh and train."
    )
    yield ("across_bases", caption, rows)
    yield ("across_bases", "A line for each seed.", figures.across_bases(results))


class CollatzStudy(Study):
    """Is the decoder what delays generalisation on the Collatz step?"""

    name = "collatz"
    scales = tuple(conditions.SCALES)
    terms: ClassVar = _TERMS
    headline = (
        *(
            "interventions/speed",
            "interventions/encoder_transplant",
            "probes/*",
            "bases/*",
            "depth/*",
        ),
        *("distributions/*", "transfer/*", "optimizer/*", "across_bases/*"),
    )
    sections = (
        Section(
            "What the encoder knows, and when",
            "What a probe reads over training, and what erasing it costs.",
            ("probes/*",),
            _probes,
            "probes",
        ),
        Section(
            "Transplants and rewind",
            "How soon and how well a model generalises when half of it is already trained.",
            ("interventions/*",),
            _interventions,
            "interventions",
        ),
        Section(
            "Bases",
            "Final accuracy, with the numbers written in each base.",
            ("bases/*",),
            _bases,
            "bases",
        ),
        Section(
            "Bases 2, 3 and 8 under each optimizer",
            "The same model under the paper's optimizer, and under a tuned one.",
            ("optimizer/*",),
            _optimizer,
            "optimizer",
        ),
        Section(
            "Decoder depth",
            "Final accuracy by the decoder's number of layers.",
            ("depth/*",),
            _depth,
            "depth",
        ),
        Section(
            "Training distributions",
            "Final accuracy when some inputs are trained on more often than others.",
            ("distributions/*",),
            _distributions,
            "distributions",
        ),
        Section(
            "Transfer between Collatz and GCD",
            "Final accuracy on each task, with the other's frozen encoder and from scratch.",
            ("transfer/*",),
            _transfer,
            "transfer",
        ),
        Section(
            "From base 24 to base 2",
            "Final accuracy in base 2, with an encoder trained in base 24 and from scratch.",
            ("across_bases/*",),
            _across_bases,
            "across_bases",
        ),
    )
    notes = (
        about(COLLATZ),
        "Assumed, since the paper does not say: pre-norm layers, learned positions, and one fixed "
        "training set that shares no integer with the held-out set. Where the paper gives a claim "
        "no number, its threshold is ours. In a ratio of steps, a seed that never reaches 70% "
        "counts as reaching it at the last step.",
    )

    def conditions(self, scale: str) -> list[Condition]:
        return conditions.conditions(scale)

    def claims(self, results: Results) -> Iterator[Claim]:
        return claims.paper_claims(results)

    def further_claims(self, results: Results) -> Iterator[Claim]:
        return claims.further_claims(results)

    def figures(self, results: Results) -> Iterator[Shown]:
        if "interventions" in results.parts:
            names = ["scratch", "encoder_transplant", "decoder_transplant", "random_encoder"]
            caption = f"The paper's Figure 3, with a frozen random encoder as a control. {BANDS}"
            yield "transplant", caption, figures.interventions(results, names)

    def fixed(self, scale: str) -> tuple[str, ...]:
        return FIXED
