"""The sections that every study's report has."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from arithjax.analysis.registry import tidy
from arithjax.config.naming import slug
from arithjax.models.model import Model, Transformer
from arithjax.reporting import style
from arithjax.reporting.logs import sweep_curves
from arithjax.reporting.report import Report
from arithjax.reporting.tables import interval, number
from arithjax.studies.claims import Claim
from arithjax.studies.results import Results

BANDS = "Bands and bars are 95% intervals over seeds."


def add_preamble(report: Report, results: Results, published: dict[str, Any]) -> None:
    report.text(
        f'The paper is "{published["title"]}". Its own setting is {published["setting"]}. This '
        f"report is at the {results.scale} scale: its runs are listed at the end, and a result at "
        "a reduced scale says nothing certain about the paper's. Values marked as published are "
        "the paper's; all others were measured on these runs."
    )
    add_method(report, results)


def add_method(report: Report, results: Results) -> None:
    report.text(
        "Cells read: mean ± standard deviation [95% interval] over seeds. The interval is "
        "Student's t. A claim is supported or contradicted only "
        "if the interval excludes its threshold and there are at least 4 seeds. Differences are "
        "paired by seed. Nothing is corrected for the number of claims."
    )
    for gap in results.gaps:
        report.text(f"Too little data: {gap}")


def add_verdicts(report: Report, paper: Iterable[Claim], further: Iterable[Claim]) -> None:
    report.heading("Verdicts")
    add_claims(report, "claims", "The paper's claims.", paper)
    add_claims(report, "further_claims", "Questions beyond the paper.", further)


def add_curves(report: Report, results: Results) -> None:
    logs = [log.assign(run=results.labels[name]) for name, log in results.tables["metrics"].items()]
    report.heading("Training")
    with style.styled():
        report.figure("training", f"Each condition's mean. {BANDS}", sweep_curves(logs))


def partial_report(study: str, results: Results) -> Report:
    report = Report(f"The {study} study, so far")
    report.text(
        "No part of the study has all of its conditions yet, so there are no verdicts. The "
        "per-seed tables of these runs are in report/data."
    )
    add_curves(report, results)
    add_runs(report, results)
    return report


def _model_cells(model: Model) -> dict[str, str]:
    if not isinstance(model, Transformer):
        return {"Model": model.name}
    decoder = f" + {model.decoder_shape.n_layers}" * (model.architecture == "encoder_decoder")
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
    report.heading("The runs")
    report.table("runs", "Each run's scale and optimizer. Its run.json has the rest.", rows)
    for analysis, tables in results.tables.items():
        if tables:
            joined = pd.concat([table.assign(condition=name) for name, table in tables.items()])
            report.data(slug(analysis), tidy(joined.reset_index(drop=True)))


def add_claims(report: Report, name: str, caption: str, claims: Iterable[Claim]) -> None:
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
        report.table(name, caption, rows)
