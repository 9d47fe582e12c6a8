"""The addition report, in the paper's order."""

from arithjax.analysis.statistics import estimate
from arithjax.reporting import style
from arithjax.reporting.report import Report
from arithjax.reporting.tables import interval
from arithjax.studies.addition import claims, figures
from arithjax.studies.addition.conditions import MAIN, RETRAINED, SEQUENCE
from arithjax.studies.published import ADDITION
from arithjax.studies.results import Results
from arithjax.studies.sections import BANDS, add_preamble, add_runs, add_verdicts


def addition_report(results: Results) -> Report:
    report = Report("Masked diffusion and autoregressive training on carry-limited addition")
    add_preamble(report, results, ADDITION)
    report.text(
        "Assumed, since the paper does not say: the optimizer and all its settings, the batch "
        "size, and that AR's loss covers only the answer. Where the paper gives a claim no "
        "number, its threshold is ours. MDM decodes in random order unless another is named."
    )
    add_verdicts(report, claims.paper_claims(results), claims.further_claims(results))
    with style.styled():
        for section in _accuracy, _failures, _geometry, _svm, _alignment, _theorem, _retraining:
            section(report, results)
    add_runs(report, results)
    return report


def _base_runs(results: Results) -> list[str]:
    return [name for name in MAIN | SEQUENCE if name in results.runs]


def _accuracy(report: Report, results: Results) -> None:
    report.heading("Accuracy by carry count")
    report.figure(
        "figure_2",
        f"Figure 2, and the same problems by cascade length. {BANDS} Published, at six carries: "
        f"MDM + C2 leads AR + C2 by about {ADDITION['mdm_lead']}, and the resampled models lead "
        f"it by about {ADDITION['resampled_lead_over_mdm']}.",
        figures.accuracy_by_carries(results, MAIN),
    )
    if "loss_span" in results.parts:
        names = ["ar_c2", "ar_resampled", "mdm_c2", *SEQUENCE]
        caption = f"AR with its loss on the answer, and on the whole sequence. {BANDS}"
        report.figure("loss_span", caption, figures.accuracy_by_carries(results, names))
    _accuracy_table(report, results, "accuracy", _base_runs(results))


def _accuracy_table(report: Report, results: Results, file: str, names: list[str]) -> None:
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
        for decoder in results.runs[name].decoders
        if len(results.final("accuracy", name, "exact_match", decoder=decoder))
    ]
    lookback = {
        f"{k} carries": f"{values.iloc[0]:.3f}"
        for k, v in columns.items()
        if len(values := results.by_seed("accuracy", "ar_c2", "lookback_baseline", n_carry=v))
    }
    rows.append({"Condition": "one-digit lookback rule", **lookback})
    report.table(file, "Held-out exact match, with each carry count weighing the same.", rows)


def _failures(report: Report, results: Results) -> None:
    report.heading("Failure modes")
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
                interval(estimate(values), spread=True)
                if len(values)
                else "no failures to classify"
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
    report.table(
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
    report.table(
        "exposure",
        "The same failures, by whether the seed's training set had their combination.",
        rows,
    )


def _geometry(report: Report, results: Results) -> None:
    report.heading("Geometry after attention")
    report.text("The paper's carry may be into c_2 or out of it, so its value stands beside both.")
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
        report.table(file, caption, rows)
    caption = (
        "Attention of the position that predicts each digit: first seed, mean of 128 problems."
    )
    report.figure("attention", caption, figures.attention(results))


def _svm(report: Report, results: Results) -> None:
    report.heading("Decoding before and after the MLP")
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
    report.table("table_3", "Table 3: 5-fold accuracy of a linear SVM for c_2.", rows)


def _alignment(report: Report, results: Results) -> None:
    report.heading("Linear alignment")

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

    report.table(
        "table_4", "Table 4: the cosine of PC1 with the carry direction.", rows("pc1_cosine", {})
    )
    report.table(
        "table_5",
        "Table 5: linear alignment, PC1's share of a pair group's variance. Groups hold about 16 "
        "vectors, which inflates that share.",
        rows(
            "linear_alignment",
            {"direction_share": "Along the carry direction", "groups_used": "Groups used"},
        ),
    )
    caption = f"Alignment over training, and against accuracy with a point for each seed. {BANDS}"
    report.figure("alignment", caption, figures.alignment_panels(results, _base_runs(results)))
    caption = "The first seed's pair group with the most examples on its rarer side, by carry."
    report.figure("pair_group", caption, figures.pair_group(results))
    caption = (
        f"The causal test: the vector that predicts c_2 is moved towards the other carry. {BANDS}"
    )
    report.figure("steering", caption, figures.steering(results))


def _theorem(report: Report, results: Results) -> None:
    report.heading("Theorem 6.2")
    report.figure(
        "theorem",
        "Left: both formulas against Monte Carlo. Middle and right: each pair group's fitted carry "
        "boundary is tilted at random; a point is one seed at one norm (1, 2, 4, 8 or 16). The "
        "formulas assume one Gaussian across the boundary, where a group has two clusters.",
        figures.theorem(results),
    )


def _retraining(report: Report, results: Results) -> None:
    if "retraining" not in results.parts:
        return
    report.heading("MLP retraining")
    report.figure(
        "figure_3",
        "Figure 3: after retraining on resampled data with the embeddings and attention frozen. "
        f"{BANDS} The published order is tested among the verdicts.",
        figures.accuracy_by_carries(results, RETRAINED, both_orders=True),
    )
    _accuracy_table(report, results, "retraining", list(RETRAINED))
