"""Runs a study: trains what is missing, analyses what has changed, and writes the report."""

import contextlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from arithjax import backend
from arithjax.config import make_config, preset
from arithjax.config.fields import build, coerce, normalize_name
from arithjax.config.naming import RUNS
from arithjax.config.schema import Config
from arithjax.errors import InputError, NotEnoughData, unknown
from arithjax.reporting.report import Report
from arithjax.run import PathLike, Run
from arithjax.storage import RunDirectory, files
from arithjax.studies.addition import conditions as addition
from arithjax.studies.addition.report import addition_report
from arithjax.studies.cache import AnalysisCache
from arithjax.studies.collatz import conditions as collatz
from arithjax.studies.collatz.report import collatz_report
from arithjax.studies.condition import Condition
from arithjax.studies.results import Results
from arithjax.tasks import resolve
from arithjax.training import cluster
from arithjax.training.job import Job
from arithjax.training.loop import train_jobs
from arithjax.training.machine import Machine
from arithjax.training.progress import say

_MARKER = "study.json"
# The reports are written for the papers' own tasks and conditions.
_FIXED = (
    "task",
    "objective",
    "init.run",
    "init.copy",
    "init.freeze",
    "model.architecture",
    "data.resample",
)


class Study(NamedTuple):
    scales: Collection[str]
    parts: Callable[[str], Sequence[str]]
    conditions: Callable[[str], list[Condition]]
    report: Callable[[Results], Report]


STUDIES = {
    "addition": Study(
        addition.SCALES,
        lambda scale: addition.SCALES[scale].parts,
        addition.conditions,
        addition_report,
    ),
    "collatz": Study(collatz.SCALES, lambda _: collatz.PARTS, collatz.conditions, collatz_report),
}


def reproduce(
    study: str,
    scale: str = "quick",
    workdir: PathLike | None = None,
    *,
    only: str | Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    **machine: Any,
) -> Path:
    """Runs "addition" or "collatz", and gives the path of the report.

    Args:
      only: the parts to run. The report also keeps the parts that `workdir` already has.
      overrides: config values, by dotted path, for every run.
    """
    backend.initialize()
    study, scale, settings = normalize_name(study), normalize_name(scale), build(Machine, machine)
    if study not in STUDIES:
        raise unknown("study", study, STUDIES)
    if scale not in STUDIES[study].scales:
        raise unknown("scale", scale, STUDIES[study].scales)
    folder = files.absolute(RUNS / f"{study}-{scale}" if workdir is None else workdir)
    marker = json.dumps({"study": study, "scale": scale}) + "\n"
    _require_study(folder, marker)

    conditions = STUDIES[study].conditions(scale)
    configs = {one.name: _config(one, overrides or {}, folder) for one in conditions}
    parts = _parts(only, STUDIES[study].parts(scale), conditions, configs, folder)
    conditions = [one for one in conditions if parts & set(one.parts)]
    # The first job is checked before anything is written; later ones may graft from it.
    first = Job(configs[conditions[0].name], folder / "runs" / conditions[0].name)

    with contextlib.ExitStack() as stack:
        cluster.on_leader(lambda: stack.enter_context(files.locked(folder)))
        cluster.on_leader(lambda: files.write_file(folder / _MARKER, marker))
        for index, one in enumerate(conditions):
            if settings.progress and cluster.is_leader():
                say(f"[{index + 1}/{len(conditions)}] {one.label}")
            train_jobs(
                [Job(configs[one.name], folder / "runs" / one.name) if index else first], settings
            )
        if cluster.is_leader():
            results = _analyse(conditions, Results(scale, parts, {}, {}, {}, []), folder, settings)
            STUDIES[study].report(results).write(folder)
    return folder / "report.html"


def _require_study(folder: Path, marker: str) -> None:
    files.require_own(folder, _MARKER, "study")
    if (folder / _MARKER).exists() and (
        held := (folder / _MARKER).read_text("utf-8", "replace")
    ) != marker:
        raise InputError(
            f"{folder} holds another study or scale: {held.strip()}. Choose another workdir."
        )


def _config(condition: Condition, overrides: Mapping[str, Any], folder: Path) -> Config:
    for path in overrides:
        if path.startswith(_FIXED):
            raise InputError(f"A study sets {path} itself. To vary it, use train or sweep.")
    source = {"init.run": folder / "runs" / condition.source} if condition.source else {}
    return resolve(make_config(preset(condition.preset, condition.overrides), source, overrides))


def _parts(
    only: str | Sequence[str],
    known: Sequence[str],
    conditions: list[Condition],
    configs: dict[str, Config],
    folder: Path,
) -> set[str]:
    asked = [normalize_name(part) for part in coerce(only, tuple[str, ...], "only")] or known
    for part in asked:
        if part not in known:
            raise unknown("part", part, known)

    def trained(name: str) -> bool:
        return configs[name].total_steps in RunDirectory(folder / "runs" / name).checkpoints.steps

    done = [
        part for part in known if all(trained(one.name) for one in conditions if part in one.parts)
    ]
    return {*asked, *done}


def _analyse(
    conditions: list[Condition], results: Results, folder: Path, settings: Machine
) -> Results:
    for condition in conditions:
        name, run = condition.name, Run(folder / "runs" / condition.name)
        if settings.progress:
            say(f"Analysing {condition.label}")
        results.runs[name], results.labels[name] = run, condition.label
        results.tables.setdefault("metrics", {})[name] = run.metrics
        cache = AnalysisCache(run, folder / "analyses" / name)
        for analysis, options in condition.analyses.items():
            try:
                table = cache.table(analysis, options)
            except NotEnoughData as error:
                results.gaps.append(f"{analysis} of {condition.label}. {error}")
            else:
                results.tables.setdefault(analysis, {})[name] = table
    return results
