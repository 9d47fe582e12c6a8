"""Puts a study's report together."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from arithjax.errors import unknown
from arithjax.models.model import Model
from arithjax.models.transformer import Transformer
from arithjax.reporting.logs import sweep_curves
from arithjax.reporting.report import ClaimRow, Report
from arithjax.studies.base import Section, Shown, Study
from arithjax.studies.claims import Claim, evidence, with_ids
from arithjax.studies.results import LOG, Results
from arithjax.toolkit import style
from arithjax.toolkit.plots import BANDS
from arithjax.toolkit.statistics import FEWEST_SEEDS_FOR_VERDICT, Verdict
from arithjax.toolkit.tables import interval, number

_MOST_FINDINGS = 5
_SETTLED = ("supported", "contradicted")
_UNFINISHED = (
    "No part of the study has all of its conditions yet, so there are no verdicts. The per-seed "
    "tables of these runs are in report/data."
)
_METHOD = (
    "Cells read: mean ± standard deviation [95% interval] over seeds; a lone number is the same in "
    "every seed. Intervals are Student's t, cut off at what is possible. A claim is supported or "
    "contradicted only if the interval excludes its threshold and there are at least 4 seeds, or "
    "10 for a correlation. Values that all tie have no interval, and need 6 seeds, as a sign test "
    "does. Differences are paired by seed. Nothing is corrected for the number of claims."
)


def report_of(study: Study, results: Results) -> Report:
    with style.styled():
        if results.parts:
            report = _body(study, results)
        else:
            report = Report(f"The {study.name} study, so far", _UNFINISHED)
            _show(report, _curves(results))
    report.heading("Method")
    for note in *study.notes, _METHOD:
        report.text(note)
    for analysis, causes in results.gaps.items():
        for name, cause in causes.items():
            report.text(f"Too little data: {analysis} of {results.labels[name]}. {cause}")
    _add_runs(report, results)
    return report


def _body(study: Study, results: Results) -> Report:
    main, further = list(study.claims(results)), list(study.further_claims(results))
    claims = main + further
    findings = [x for id in study.headline for x in with_ids(claims, id)[:1]] or claims
    # The report opens with what the runs settle, whichever way it went.
    findings = sorted(findings[:_MOST_FINDINGS], key=lambda claim: claim.verdict not in _SETTLED)
    sentences = [claim.sentence for claim in findings]
    report = Report(_question(study), _scale(results), sentences, study.terms)
    figures = list(study.figures(results))
    # The curves would tell little beside a study's own sections.
    first, *more = figures if figures and study.sections else [*figures, _curves(results)]
    _show(report, first)
    groups = {"claims": ("Main claims.", main), "further_claims": ("Further questions.", further)}
    _add_verdicts(report, groups)
    for section in study.sections:
        if section.part is None or section.part in results.parts:
            _add_section(report, section, results, claims)
    if more:
        report.heading("More figures")
    for shown in more:
        _show(report, shown)
    return report


def _question(study: Study) -> str:
    title = inspect.cleandoc(vars(type(study)).get("__doc__") or "").partition("\n")[0]
    # A dataclass without a docstring is given its signature as one.
    return study.name if title.startswith(f"{type(study).__name__}(") else title


def _scale(results: Results) -> str:
    def span(numbers: Iterable[int]) -> str:
        low, *_, high = sorted(2 * list(numbers))
        return f"{low:,} to {high:,}" if high > low else f"{low:,}"

    configs = results.configs.values()
    return (
        f"{len(configs)} condition{'s' if len(configs) > 1 else ''} at the {results.scale} scale, "
        f"with {span(len(x.seeds) for x in configs)} seeds and "
        f"{span(x.total_steps for x in configs)} steps each. Brackets are 95% intervals over seeds."
    )


def _show(report: Report, shown: Shown) -> None:
    name, caption, content = shown
    if isinstance(content, list):
        report.table(name, caption, content)
    else:
        report.figure(name, caption, content)


def _curves(results: Results) -> Shown:
    logs = [log.assign(run=results.labels[name]) for name, log in results.tables[LOG].items()]
    return "training", f"Each condition's mean over training. {BANDS}", sweep_curves(logs)


def _add_section(report: Report, section: Section, results: Results, claims: list[Claim]) -> None:
    report.heading(section.heading)
    report.text(section.text)
    stated = []
    for id in section.claims:
        if not (found := with_ids(claims, id)) and "*" not in id:
            raise unknown("claim", id, [claim.id for claim in claims if claim.id])
        stated += found
    report.bullets([claim.sentence for claim in stated])
    for shown in section.shows(results) if section.shows else ():
        _show(report, shown)


def _add_verdicts(report: Report, groups: Mapping[str, tuple[str, Sequence[Claim]]]) -> None:
    """`groups` has a caption and its claims, by the name of their table."""
    verdicts = [claim.verdict for _, claims in groups.values() for claim in claims]
    if not verdicts:
        return
    counts = ", ".join(f"{verdicts.count(x)} {x}" for x in get_args(Verdict) if x in verdicts)
    report.heading("Claims")
    report.text(
        f"Of {len(verdicts)} claims: {counts}. Each has its own scale. The dot and bar are our "
        "mean and interval, and the diamond is the published value. A claim is supported if its "
        f"whole bar lies on the shaded side, and it has {FEWEST_SEEDS_FOR_VERDICT} or more seeds."
    )
    for name, (caption, claims) in groups.items():
        _add_claims(report, name, caption, claims)


def _model_cells(model: Model) -> dict[str, str]:
    if not isinstance(model, Transformer):
        return {"Model": model.name}
    decoder = "" if model.architecture == "single_stack" else f" + {model.of_decoder.n_layers}"
    return {
        "Layers": f"{model.n_layers}{decoder}",
        "d_model, d_mlp": f"{model.d_model}, {model.d_mlp}",
    }


def _add_runs(report: Report, results: Results) -> None:
    rows = []
    for name, config in results.configs.items():
        diverged = [
            f"seed {seed} at step {step:,}" for seed, step in results.diverged(name).items()
        ]
        rows.append(
            {
                "Condition": results.labels[name],
                "Seeds": len(config.seeds),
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
