"""The sections that every study's report has."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from arithjax.analysis.registry import tidy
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
    report.text(
        "Cells read: mean ± standard deviation [95% interval] over seeds. The interval is "
        "Student's t, or from 10 seeds up a bootstrap. A claim is supported or contradicted only "
        "if the interval excludes its threshold and there are at least 4 seeds. Differences are "
        "paired by seed. Nothing is corrected for the number of claims."
    )
    for gap in results.gaps:
        report.text(f"Too little data: {gap}")


def add_verdicts(report: Report, paper: Iterable[Claim], further: Iterable[Claim]) -> None:
    report.heading("Verdicts")
    _add_claims(report, "claims", "The paper's claims.", paper)
    _add_claims(report, "further_claims", "Questions beyond the paper.", further)


def add_runs(report: Report, results: Results) -> None:
    rows = []
    for name, run in results.runs.items():
        config, model = run.config, run.config.model
        decoder = f" + {model.decoder_shape.n_layers}" * (model.architecture == "encoder_decoder")
        diverged = [f"seed {seed} at step {step:,}" for seed, step in run.diverged.items()]
        rows.append(
            {
                "Condition": results.labels[name],
                "Seeds": len(run.seeds),
                "Diverged": "; ".join(diverged) or 0,
                "Layers": f"{model.n_layers}{decoder}",
                "d_model, d_mlp": f"{model.d_model}, {model.d_mlp}",
                "Steps": f"{config.total_steps:,}",
                "Batch": config.train.batch_size,
                "Rate": f"{config.optimizer.learning_rate:g}",
                "Decay": f"{config.optimizer.weight_decay:g}",
                "Betas": f"{config.optimizer.beta1:g}, {config.optimizer.beta2:g}",
                "Directory": f"runs/{name}",
            }
        )
    report.heading("The runs")
    report.table("runs", "Each run's scale and AdamW settings. Its run.json has the rest.", rows)
    for analysis, tables in results.tables.items():
        if tables:
            joined = pd.concat([table.assign(condition=name) for name, table in tables.items()])
            report.data(analysis, tidy(joined.reset_index(drop=True)))


def _add_claims(report: Report, name: str, caption: str, claims: Iterable[Claim]) -> None:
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
