"""A study's runs and analyses, as its report reads them."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from arithjax.analysis.registry import tidy
from arithjax.analysis.statistics import estimate
from arithjax.reporting.plots import select
from arithjax.reporting.report import Report
from arithjax.reporting.tables import interval
from arithjax.run import Run


@dataclass(frozen=True)
class Results:
    """`tables` holds, by analysis and condition, the tidy tables; "metrics" is the training log."""

    scale: str
    parts: set[str]
    labels: dict[str, str]
    runs: dict[str, Run]
    tables: dict[str, dict[str, pd.DataFrame]]
    gaps: list[str]

    def rows(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.DataFrame:
        """One metric's rows at every step; none if the analysis had too little data."""
        table = self.tables.get(analysis, {}).get(name)
        if table is None or not set(groups) <= set(table.columns):
            return pd.DataFrame({"seed": [], "step": [], "metric": [], "value": []}).reindex(
                columns=["seed", "step", "metric", "value", *_GROUPINGS]
            )
        return select(table, metric, **groups)

    def final(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.DataFrame:
        return self.rows(
            analysis, name, metric, **{"step": self.runs[name].config.total_steps} | groups
        )

    def by_seed(self, analysis: str, name: str, metric: str, **groups: Any) -> pd.Series:
        """Each seed's mean over the chosen rows, at the last step unless `step` is given."""
        return self.final(analysis, name, metric, **groups).groupby("seed")["value"].mean()

    def cell(self, analysis: str, name: str, metric: str, **groups: Any) -> str:
        return interval(estimate(self.by_seed(analysis, name, metric, **groups)), spread=True)

    def label(self, name: str) -> str:
        """The condition's name in a table, with its count of diverged seeds if it has any."""
        count = len(self.runs[name].diverged)
        return self.labels[name] + (f" ({count} diverged)" if count else "")


# So that a figure of an analysis that gave nothing is drawn empty.
_GROUPINGS = (
    "n_carry",
    "cascade",
    "branch",
    "carry_depth",
    "output_length",
    "site",
    "perturbation_norm",
    "strength",
)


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
