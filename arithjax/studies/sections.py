"""The sections that every study's report has."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import pandas as pd
from matplotlib.figure import Figure

from arithjax.toolkit.analyzing import tidy
from arithjax.toolkit.statistics import FEWEST_SEEDS_FOR_VERDICT, Verdict
from arithjax.config.naming import slug
from arithjax.models.model import Model
from arithjax.models.transformer import Transformer
from arithjax.toolkit import style
from arithjax.reporting.logs import sweep_curves
from arithjax.reporting.report import ClaimRow, Report
from arithjax.reporting.tables import interval, number
from arithjax.studies.claims import Claim, evidence
from arithjax.studies.results import Results

BANDS = "Bands and bars are 95% intervals over seeds."


_MOST_FINDINGS = 5


def open_report(
    question: str, results: Results, findings: Sequence[Claim], terms: Mapping[str, str]
) -> Report:
    """The first screen, but for the main figure, which is the next one added."""
    configs = [run.config for run in results.runs.values()]

    def span(numbers: Iterable[int]) -> str:
        low, *_, high = sorted(2 * list(numbers))
        return f"{low:,}" + f" to {high:,}" * (high > low)

    scale = (
        f"{len(configs)} condition{'s' * (len(configs) > 1)} at the {results.scale} scale, with "
        f"{span(len(x.seeds) for x in configs)} seeds and {span(x.total_steps for x in configs)} "
        "steps each. Brackets are 95% intervals over seeds."
    )
    return Report(question, scale, [claim.sentence for claim in findings[:_MOST_FINDINGS]], terms)


def add_section(report: Report, heading: str, measured: str, claims: Sequence[Claim]) -> None:
    report.heading(heading)
    report.text(measured)
    report.bullets([claim.sentence for claim in claims])


def add_method(report: Report, results: Results, *notes: str) -> None:
    report.heading("Method")
    for note in notes:
        report.text(note)
    report.text(
        "Cells read: mean ± standard deviation [95% interval] over seeds; a lone number is the "
        "same in every seed. Intervals are Student's t, cut off at what is possible. A "
        "claim is supported or contradicted only if the interval excludes its threshold and there "
        "are at least 4 seeds, or 10 for a correlation. Values that all tie have no interval, and "
        "need 6 seeds, as a sign test does. Differences are paired by seed. Nothing is "
        "corrected for the number of claims."
    )
    for gap in results.gaps:
        report.text(f"Too little data: {gap}")


def about_the_paper(published: dict[str, Any]) -> str:
    return (
        f'The paper is "{published["title"]}". Its own setting is {published["setting"]}. A result '
        "at a reduced scale says nothing certain about the paper's. Values marked as published are "
        "the paper's; all others were measured on these runs."
    )


def add_verdicts(report: Report, groups: Mapping[str, tuple[str, Sequence[Claim]]]) -> None:
    """`groups` has a caption and its claims, by the name of their table."""
    verdicts = [claim.verdict for _, claims in groups.values() for claim in claims]
    if not verdicts:
        return
    counts = ", ".join(f"{verdicts.count(x)} {x}" for x in get_args(Verdict))
    report.heading("Claims")
    report.text(
        f"Of {len(verdicts)} claims: {counts}. Each has its own scale. The dot and bar are our "
        "mean and interval, and the diamond is the published value. A claim is supported if its "
        f"whole bar lies on the shaded side, and it has {FEWEST_SEEDS_FOR_VERDICT} or more seeds."
    )
    for name, (caption, claims) in groups.items():
        _add_claims(report, name, caption, claims)


def curves(results: Results) -> tuple[str, str, Figure]:
    logs = [log.assign(run=results.labels[name]) for name, log in results.tables["metrics"].items()]
    with style.styled():
        return "training", f"Each condition's mean over training. {BANDS}", sweep_curves(logs)


def partial_report(study: str, results: Results) -> Report:
    note = (
        "No part of the study has all of its conditions yet, so there are no verdicts. The "
        "per-seed tables of these runs are in report/data."
    )
    report = Report(f"The {study} study, so far", note)
    report.figure(*curves(results))
    add_method(report, results)
    add_runs(report, results)
    return report


def _model_cells(model: Model) -> dict[str, str]:
    if not isinstance(model, Transformer):
        return {"Model": model.name}
    decoder = f" + {model.of_decoder.n_layers}" * (model.architecture == "encoder_decoder")
    return {
        "Layers": f"{model.n_layers}{decoder}",
        "d_model, d_mlp": f"{model.d_model}, {model.d_mlp}",
    }


def add_runs(report: Report, results: Results) -> None:
    rows = []
    for name, run in results.runs.items():
        config = run.config
        diverged = [f"seed {seed} at step {step:,}" for seed, step in run.diverged.items()]
        rows.append(
            {
                "Condition": results.labels[name],
                "Seeds": len(run.seeds),
                "Diverged": "; ".join(diverged) or 0,
                **_model_cells(config.model),
                "Steps": f"{config.total_steps:,}",
                "Batch": config.batch_size,
                "Precision": config.train.precision,
                "Optimizer": config.optimizer.name,
                "Rate": f"{config.optimizer.learning_rate:g}",
                "Decay": f"{config.optimizer.weight_decay:g}",
                "Betas": ", ".join(
                    f"{x:g}" for k, x in vars(config.optimizer).items() if k in ("beta1", "beta2")
                ),
                "Directory": f"runs/{name}",
            }
        )
    report.table(
        "runs", "Each run's scale and optimizer. Its run.json has the rest.", rows, folded=True
    )
    for analysis, tables in results.tables.items():
        if tables:
            joined = pd.concat([table.assign(condition=name) for name, table in tables.items()])
            report.data(slug(analysis), tidy(joined.reset_index(drop=True)))


def _add_claims(report: Report, name: str, caption: str, claims: Sequence[Claim]) -> None:
    rows: list[dict[str, Any]] = [
        {
            "Claim": claim.statement,
            "Measured on each seed": claim.quantity,
            "Holds if": f"{'>' if claim.above else '<'} {claim.threshold:.3g}",
            "Published": "" if claim.published is None else number(claim.published),
            "Ours [95% interval]": interval(claim.result),
            "Seeds": claim.result.seeds,
            "Verdict": claim.verdict,
        }
        for claim in claims
    ]
    if rows:
        report.claims(caption, [_row(claim) for claim in claims])
        report.table(name, caption, rows, folded=True)


def _row(claim: Claim) -> ClaimRow:
    result = claim.result
    marks = {"mean": result.mean, "low": result.low, "high": result.high}
    marks |= {"threshold": claim.threshold, "published": claim.published}
    return ClaimRow(
        claim.statement,
        evidence(claim),
        claim.verdict,
        claim.above,
        {k: x for k, x in marks.items() if x is not None},
    )
