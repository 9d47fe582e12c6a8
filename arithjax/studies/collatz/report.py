"""The Collatz report, in the paper's order."""

from arithjax.toolkit.statistics import POSITIVE, SHARE
from arithjax.analysis.predictability import local_predictability
from arithjax.toolkit.statistics import estimate
from arithjax.ensemble.trees import leaves
from arithjax.toolkit import style
from arithjax.reporting.report import Report
from arithjax.reporting.tables import interval
from arithjax.run import Run
from arithjax.studies.claims import starting
from arithjax.studies.collatz import claims, figures, measures
from arithjax.studies.collatz.conditions import (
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
from arithjax.studies.published import COLLATZ
from arithjax.studies.results import Results
from arithjax.studies.sections import (
    BANDS,
    about_the_paper,
    add_method,
    add_runs,
    add_section,
    add_verdicts,
    curves,
    open_report,
)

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
_FINDINGS = (
    "An encoder transplant speeds",
    "An encoder transplant ends",
    "The parity probe",
    "Base 2 fails",
    "Four decoder layers",
    "Training on short carries",
    "A Collatz encoder",
    "A tuned optimizer",
    "Base 24's encoder",
)


def collatz_report(results: Results) -> Report:
    paper, further = list(claims.paper_claims(results)), list(claims.further_claims(results))
    question = "Is the decoder what delays generalisation on the Collatz step?"
    report = open_report(question, results, starting(paper + further, *_FINDINGS), _TERMS)
    with style.styled():
        if "interventions" in results.parts:
            names = ["scratch", "encoder_transplant", "decoder_transplant", "random_encoder"]
            caption = f"The paper's Figure 3, with a frozen random encoder as a control. {BANDS}"
            report.figure("transplant", caption, figures.interventions(results, names))
        else:
            report.figure(*curves(results))
        add_verdicts(
            report,
            {
                "claims": ("The paper's claims.", paper),
                "further_claims": ("Questions beyond the paper.", further),
            },
        )
        for part, (section, heading, measured) in _SECTIONS.items():
            if part in results.parts:
                own = (
                    claims.BY_PART[part](results)
                    if part in claims.BY_PART
                    else starting(
                        further,
                        "A tuned optimizer rescues base 2",
                        "A tuned optimizer rescues base 3",
                    )
                )
                add_section(
                    report, heading, measured, [x for x in own if not x.statement.startswith("...")]
                )
                section(report, results)
    assumed = (
        "Assumed, since the paper does not say: pre-norm layers, learned positions, and one fixed "
        "training set that shares no integer with the held-out set. Where the paper gives a claim "
        "no number, its threshold is ours. In a ratio of steps, a seed that never reaches 70% "
        "counts as reaching it at the last step."
    )
    add_method(report, results, about_the_paper(COLLATZ), assumed)
    add_runs(report, results)
    return report


def _final(results: Results, name: str, branch: str = "all") -> str:
    return interval(estimate(measures.accuracy(results, name, branch), SHARE), spread=True)


def _branches(results: Results, name: str) -> dict[str, str]:
    return {branch.title(): _final(results, name, branch) for branch in ("all", "even", "odd")}


def _spread(start: str) -> str:
    """The second version's accuracy in base 2."""
    return " ± ".join(map(str, _SECOND["base_2"][start]))


def _probes(report: Report, results: Results) -> None:
    step = measures.plateau_step(results)
    report.figure(
        "probe_against_accuracy",
        f"Figure 1. {BANDS} Published, at step 2,000: probe {COLLATZ['early_parity_probe']}, "
        f"exact match {COLLATZ['early_accuracy']}.",
        figures.probe_against_accuracy(results),
    )
    caption = f"Figures 4A and 10: probes on the pooled final encoder states. {BANDS}"
    report.figure("probes", caption, figures.probes_over_training(results))
    caption = "Figure 4B: probes by layer, once the training set is fitted. Means over seeds."
    report.figure("probe_heat_map", caption, figures.probe_heat_map(results, step))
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
        for target in results.runs["scratch"].task.probed
    ]
    report.table("probes", f"Probe accuracy at step {step:,}, with its controls.", rows)
    report.figure(
        "erasure",
        f"Figure 6: parity erasure. {BANDS} Published: the drop peaks at "
        f"{COLLATZ['erasure_peak_drop']} on the plateau, then falls to "
        f"{COLLATZ['erasure_late_drop']}.",
        figures.erasure(results),
    )


def _interventions(report: Report, results: Results) -> None:
    report.figure(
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
    report.table(
        "interventions",
        "Held-out exact match. Steps are over the seeds that get there; fitted means 95%.",
        summary,
    )
    report.table(
        "table_2", "Table 2: each seed's final accuracy, with its Clopper-Pearson interval.", seeds
    )
    report.figure("each_seed", "Figures 8 and 9: a line for each seed.", figures.each_seed(results))
    report.figure(
        "difficulty",
        f"Final accuracy by carry depth and output length. {BANDS}",
        figures.difficulty(results),
    )


def _bases(report: Report, results: Results) -> None:
    rows = []
    for base in BASES:
        name, published = f"base_{base}", COLLATZ["bases"][str(base)]
        entropy = [
            local_predictability(results.runs[name].task, branch) for branch in ("even", "odd")
        ]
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
    report.table("table_1", caption, rows)
    report.figure("bases", f"Final accuracy by base. {_POINTS}", figures.bases(results))


def _optimizer(report: Report, results: Results) -> None:
    collapse = COLLATZ["base_2"]
    report.figure(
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
    report.table(
        "optimizers",
        "Final exact match on one model. The runs' table has each optimizer and its steps.",
        rows,
    )


def _parameter_count(run: Run) -> int:
    return sum(leaf[0].size for leaf in leaves(run.params()).values())


def _depth(report: Report, results: Results) -> None:
    keys = {depth_name(depth, results.scale): str(depth) for depth in DEPTHS} | {
        "width_control": "width_control"
    }
    labels = keys | {"width_control": "1, wide"}
    rows = [
        {
            "Decoder layers": results.label(name, labels[name]),
            "Parameters": f"{_parameter_count(results.runs[name]):,}",
            **_branches(results, name),
            "Published even": "" if name == "width_control" else COLLATZ["depth_even"],
            "Published odd": COLLATZ["depth_odd"][key],
        }
        for name, key in keys.items()
    ]
    report.table(
        "depth", "Final exact match. The wide model has the parameter count of depth 4.", rows
    )
    report.figure(
        "depth", f"Figure 7A. {_POINTS}", figures.by_branch(results, labels, "decoder layers")
    )


def _distributions(report: Report, results: Results) -> None:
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
    report.table("exposure", "Final exact match on the same uniform held-out set.", rows)
    report.figure("exposure", f"Figure 7B. {_POINTS}", figures.exposure(results))


def _transfer(report: Report, results: Results) -> None:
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
    report.table("transfer", "Final exact match.", rows)
    caption = (
        "Section 5.5: a line for each seed, on the training log's share of the held-out problems. "
        "The table and the baseline use them all."
    )
    report.figure("transfer", caption, figures.transfer(results))


def _across_bases(report: Report, results: Results) -> None:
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
    report.table("across_bases", caption, rows)
    report.figure("across_bases", "A line for each seed.", figures.across_bases(results))


# Each part's section, its heading, and what it measures.
_SECTIONS = {
    "probes": (
        _probes,
        "What the encoder knows, and when",
        "What a probe reads over training, and what erasing it costs.",
    ),
    "interventions": (
        _interventions,
        "Transplants and rewind",
        "How soon and how well a model generalises when half of it is already trained.",
    ),
    "bases": (_bases, "Bases", "Final accuracy, with the numbers written in each base."),
    "optimizer": (
        _optimizer,
        "Bases 2, 3 and 8 under each optimizer",
        "The same model under the paper's optimizer, and under a tuned one.",
    ),
    "depth": (_depth, "Decoder depth", "Final accuracy by the decoder's number of layers."),
    "distributions": (
        _distributions,
        "Training distributions",
        "Final accuracy when some inputs are trained on more often than others.",
    ),
    "transfer": (
        _transfer,
        "Transfer between Collatz and GCD",
        "Final accuracy on each task, with the other's frozen encoder and from scratch.",
    ),
    "across_bases": (
        _across_bases,
        "From base 24 to base 2",
        "Final accuracy in base 2, with an encoder that was trained in base 24 and from scratch.",
    ),
}
