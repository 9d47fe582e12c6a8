"""The addition study and its report, in the paper's order."""

from collections.abc import Iterator
from typing import ClassVar

from arithjax.papers.addition import (
    causal,
    claims,
    conditions,
    decoding,
    figures,
    nearness,
    readings,
    retraining,
)
from arithjax.papers.addition.conditions import MAIN, RETRAINED, SEQUENCE
from arithjax.papers.published import ADDITION, FIXED, about
from arithjax.studies import Claim, Condition, Results, Section, Shown, Study
from arithjax.toolkit import BANDS

TERMS = {
    "AR": "autoregressive training, which predicts each token from those before it.",
    "MDM": "masked diffusion, which predicts randomly hidden digits of the answer.",
    "C2": "one fixed training set of sums with at most two carries.",
    "Resampling": "drawing a fresh set like C2 for every epoch.",
    "c_2": "the answer's tens digit.",
    "Carry-state failures": "answers that are off by one, just as a wrong carry would make them.",
    "Alignment": "the share of variance along one direction, among sums with the same tens digits.",
    "Carry direction": "the mean difference that a carry into the tens makes after attention.",
    "Lookback rule": "a baseline that carries only where the digits just below sum to 10 or more.",
    "Cascade": "a carry that passes on through digit pairs that sum to 9.",
    "S_within": "the mean cosine between vectors of one group.",
    "S_center": "the mean cosine between the centres of different groups.",
    "SVM": "a linear classifier, here of c_2 from the vector that predicts it.",
    "PC1": "a group's first principal component.",
    "Perturbation norm": "how far the boundary between carry and no carry is tilted.",
    "Retraining": "more training on resampled data, with embeddings and attention frozen.",
}


def _base_runs(results: Results) -> list[str]:
    return [name for name in MAIN | SEQUENCE if name in results.configs]


def _shows_a_reading(name: str) -> bool:
    return name in (*conditions.READINGS_CONDITIONS, *SEQUENCE, "ar_resampled")


def _accuracy(results: Results) -> Iterator[Shown]:
    if "readings" in results.parts:
        names = [name for name in results.configs if _shows_a_reading(name)]
        caption = f"Accuracy under each reading of the paper. {BANDS}"
        yield ("loss_span", caption, figures.accuracy_by_carries(results, names))
    yield _accuracy_table(results, "accuracy", _base_runs(results))


def _accuracy_table(results: Results, file: str, names: list[str]) -> Shown:
    columns = {"0 to 2": claims.IN_DISTRIBUTION, "3 to 6": claims.OUT_OF_DISTRIBUTION, "6": [6]}
    rows = [
        {"Condition": results.label(name), "Decoder": decoder}
        | {
            f"{k} carries": results.cell(
                "accuracy", name, "exact_match", n_carry=v, decoder=decoder
            )
            for k, v in columns.items()
        }
        for name in names
        for decoder in results.configs[name].objective.decoders
        if len(results.final("accuracy", name, "exact_match", decoder=decoder))
    ]
    lookback = {
        f"{k} carries": f"{values.iloc[0]:.3f}"
        for k, v in columns.items()
        if len(values := results.by_seed("accuracy", "ar_c2", "lookback_baseline", n_carry=v))
    }
    rows.append({"Condition": "one-digit lookback rule", **lookback})
    return file, "Held-out exact match, with each carry count weighing the same.", rows


def _failures(results: Results) -> Iterator[Shown]:
    metrics = {
        "cases": "cases",
        "failures": "failures",
        "failure_rate": "failure rate",
        "carry_state_share": "carry-state share",
        "missed_carry_share": "carry 1 read as 0",
        "spurious_carry_share": "carry 0 read as 1",
    }
    rows = []
    for name in _base_runs(results):
        for metric, label in metrics.items():
            values = results.by_seed("failures", name, metric)
            ours = (
                results.cell("failures", name, metric) if len(values) else "no failures to classify"
            )
            published = ADDITION["failures"].get(name, {}).get(metric, "")
            rows.append(
                {
                    "Condition": results.label(name),
                    "Measure": label,
                    "Ours": ours,
                    "Seeds": len(values),
                    "Published": published,
                }
            )
    yield (
        "table_1",
        "Table 1: failures at c_2 on 5,000 unconstrained problems. MDM's cases are those in which "
        "the forward process masks c_2. Shares are over the seeds that have a failure.",
        rows,
    )
    rows = [
        {"Condition": results.label(name), "(Pair, carry in)": exposure}
        | {
            label: results.cell("failures", name, f"{metric}_by_exposure", exposure=exposure)
            for metric, label in (
                ("cases", "Cases"),
                ("failures", "Failures"),
                ("failure_rate", "Failure rate"),
            )
        }
        for name in _base_runs(results)
        if "_c2" in name
        for exposure in ("seen", "unseen")
    ]
    yield (
        "exposure",
        "The same failures, by whether the seed's training set had their combination.",
        rows,
    )


def _geometry(results: Results) -> Iterator[Shown]:
    for metric, file, caption in (
        ("s_center", "tables_2_and_6", "Tables 2 and 6: S_center. Lower means better separated."),
        ("s_within", "tables_2_and_7", "Tables 2 and 7: S_within. Higher means tighter."),
    ):
        rows = [
            {
                "Condition": results.label(name),
                "Grouped by": group.replace("_", " "),
                "Ours": results.cell("geometry", name, metric, group=group),
                "Published": ADDITION[metric][name][
                    "carry" if group.startswith("carry") else group
                ],
            }
            for name in MAIN
            for group in claims.GROUPS
        ]
        yield (file, caption, rows)
    caption = (
        "Attention of the position that predicts each digit: first seed, mean of 128 problems."
    )
    yield ("attention", caption, figures.attention(results))


def _svm(results: Results) -> Iterator[Shown]:
    rows = [
        {
            "Condition": results.label(name),
            "Site": site,
            "Ours": results.cell("svm_decoding", name, "accuracy", site=site),
            "Published": published,
            "Shuffled labels": results.cell("svm_decoding", name, "shuffled_accuracy", site=site),
        }
        for name in MAIN
        for site, published in ADDITION["svm"][name].items()
    ]
    yield ("table_3", "Table 3: 5-fold accuracy of a linear SVM for c_2.", rows)


def _alignment(results: Results) -> Iterator[Shown]:

    def rows(metric: str, others: dict[str, str]) -> list[dict[str, str]]:
        return [
            {
                "Condition": results.label(name),
                "Ours": results.cell("alignment", name, metric),
                "Published": " ± ".join(map(str, ADDITION[metric].get(name, ()))),
            }
            | {label: results.cell("alignment", name, other) for other, label in others.items()}
            for name in _base_runs(results)
        ]

    yield (
        "table_4",
        "Table 4: the cosine of PC1 with the carry direction.",
        rows("pc1_cosine", {}),
    )
    yield (
        "table_5",
        "Table 5: linear alignment, PC1's share of a pair group's variance. Groups hold about 16 "
        "vectors, which inflates that share.",
        rows(
            "linear_alignment",
            {"direction_share": "Along the carry direction", "groups_used": "Groups used"},
        ),
    )
    caption = f"Alignment over training, and against accuracy with a point for each seed. {BANDS}"
    yield ("alignment", caption, figures.alignment_panels(results, _base_runs(results)))
    caption = "The first seed's pair group with the most examples on its rarer side, by carry."
    yield ("pair_group", caption, figures.pair_group(results))
    caption = (
        f"The causal test: the vector that predicts c_2 is moved towards the other carry. {BANDS}"
    )
    yield ("steering", caption, figures.steering(results))


def _theorem(results: Results) -> Iterator[Shown]:
    yield (
        "theorem",
        "Left: both formulas against Monte Carlo. Middle and right: each pair group's fitted carry "
        "boundary is tilted at random; a point is one seed at one norm (1, 2, 4, 8 or 16). The "
        "formulas assume one Gaussian across the boundary, where a group has two clusters.",
        figures.theorem(results),
    )


def _retraining(results: Results) -> Iterator[Shown]:
    yield (
        "figure_3",
        "Figure 3: after retraining on resampled data with the embeddings and attention frozen. "
        f"{BANDS} The published order is tested among the claims.",
        figures.accuracy_by_carries(results, RETRAINED, both_orders=True),
    )
    yield _accuracy_table(results, "retraining", list(RETRAINED))
    yield retraining.ranking_table(results)


class AdditionStudy(Study):
    """Does masked diffusion learn to carry better than autoregressive training?"""

    name = "addition"
    scales = tuple(conditions.SCALES)
    terms: ClassVar = TERMS
    headline = (
        "mdm_lead",
        "alignment/ar_resampled",
        "steering",
        "readings/*",
        "carry_state_share/*",
    )
    sections = (
        Section(
            "Accuracy by carry count",
            "The share of unseen sums whose whole answer is right, by their number of carries.",
            ("accuracy/*",),
            _accuracy,
        ),
        Section(
            "Which reading gives the paper's numbers?",
            "The paper counts epochs and names no batch size. It restricts MDM's loss to the "
            "answer, and does not say so of AR's.",
            ("readings/*",),
            readings.shown,
            "readings",
        ),
        Section(
            "A full batch against batch 64",
            "Every published value, beside ours under each of the two batch sizes.",
            (),
            nearness.shown,
            "minibatch",
        ),
        Section(
            "Failure modes",
            "Wrong tens digits, and how many of them a missed or a spurious carry explains.",
            ("carry_state_share/mdm_c2", "fewer_failures"),
            _failures,
        ),
        Section(
            "Geometry after attention",
            "How the vectors that predict c_2 cluster after attention, grouped by facts about the "
            "sum. The paper's carry may be into c_2 or out of it, so its value stands beside both.",
            ("groups_by_pair",),
            _geometry,
        ),
        Section(
            "Decoding before and after the MLP",
            "Whether a linear classifier can read c_2 from the residual stream.",
            ("svm/*",),
            _svm,
        ),
        Section(
            "Linear alignment",
            "How nearly the carry lies along one direction, and what moving along it does.",
            ("alignment/*",),
            _alignment,
        ),
        Section(
            "Is the carry one causal direction?",
            "A search finds the subspace after attention that, taken from another sum, gives c_2 "
            "that sum's carry. This question is ours, not the paper's.",
            ("causal/*",),
            causal.shown,
            "causal",
        ),
        Section(
            "Theorem 6.2",
            "How often a tilted carry boundary errs, against the error that alignment predicts.",
            ("robust_boundary",),
            _theorem,
        ),
        Section(
            "MLP retraining",
            "Accuracy after retraining, which shows how much of the gap lies in attention.",
            ("retrained/*",),
            _retraining,
            "retraining",
        ),
        Section(
            "Decoding",
            "How few forward passes MDM needs, and whether its order matters where a carry passes "
            "through many digits. These questions are ours, not the paper's.",
            ("passes/*", "long_chains/*"),
            decoding.shown,
            "decoding",
        ),
    )
    notes = (
        about(ADDITION),
        "Assumed, since the paper does not say: the optimizer and all its settings, the batch "
        "size, and that AR's loss covers only the answer. Where the paper gives a claim no "
        "number, its threshold is ours. MDM decodes in random order unless another is named. "
        "Runs with a loss on the whole sequence use batch 64 at every scale.",
    )

    def conditions(self, scale: str) -> list[Condition]:
        return conditions.conditions(scale)

    def claims(self, results: Results) -> Iterator[Claim]:
        return claims.paper_claims(results)

    def further_claims(self, results: Results) -> Iterator[Claim]:
        return claims.further_claims(results)

    def figures(self, results: Results) -> Iterator[Shown]:
        caption = (
            "Accuracy by number of carries (the paper's Figure 2) and by cascade length, beside "
            f"the lookback rule. {BANDS}"
        )
        yield "figure_2", caption, figures.accuracy_by_carries(results, MAIN)

    def fixed(self, scale: str) -> tuple[str, ...]:
        # The paper scale compares batch sizes, and its labels name them.
        return (*FIXED, "train.batch_size") if scale == "paper" else FIXED
