"""Runs a study: trains what is missing, analyses what has changed, and writes the report."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arithjax import backend
from arithjax.config import Config, make_config, resolve
from arithjax.config.components import find, lookup
from arithjax.config.fields import build, coerce, flatten, normalize_name
from arithjax.config.groups import CheckpointConfig
from arithjax.config.naming import RUNS, slug
from arithjax.ensemble import cluster
from arithjax.errors import InputError, NotEnoughData, unknown
from arithjax.run import PathLike, Run
from arithjax.storage import RunDirectory, files
from arithjax.storage.lock import Lock
from arithjax.studies.base import Study
from arithjax.studies.cache import AnalysisCache
from arithjax.studies.condition import Condition
from arithjax.studies.forecast import Forecast
from arithjax.studies.page import report_of
from arithjax.studies.plan import PlannedRun, plan_runs, unfinished
from arithjax.studies.results import LOG, Results
from arithjax.studies.saved import files_of, read_results
from arithjax.training import dashboards
from arithjax.training.cohort import evaluated_alike
from arithjax.training.loop import mention_idle_gpu, train_runs
from arithjax.training.machine import MachineSettings
from arithjax.training.progress import say
from arithjax.training.writer import RunWriter, checkpoint_steps

_MARKER = "study.json"


def reproduce(
    study: str,
    scale: str | None = None,
    workdir: PathLike | None = None,
    *,
    only: str | Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    report_only: bool = False,
    **machine: Any,
) -> Path:
    """Trains a study's runs, analyses them and writes its report. Calling it again resumes it. A
    study that does not fit the disk or the memory is refused before any run trains.

    Args:
      study: "addition", "recipes", "collatz", "grokking", "length", "sequences", or the name of
        a `Study` of your own.
      scale: one of the study's scales. The default is "quick", or with `report_only` the scale
        that is saved in `workdir`.
      workdir: by default runs/STUDY-SCALE.
      only: the parts, or single conditions, to run. A condition is one configuration, and a part
        is a named group of them. The report also keeps the parts that `workdir` already has.
      overrides: config values, by dotted path, for every run.
      report_only: writes the report again from the tables in report/data, without the runs'
        directories.
      **machine: as for `train`.

    Returns:
      The path of the report. Its tables and figures are in report/ beside it.

    Example:
      >>> arithjax.reproduce("collatz", "tiny", only="base_8").name
      'report.html'
    """
    backend.initialize()
    settings = build(MachineSettings, machine)
    scale_omitted = scale is None
    scale = normalize_name("quick" if scale is None else scale)
    chosen: Study = build(study if isinstance(study, type) else find("study", study), {})
    if scale not in chosen.scales and not (report_only and scale_omitted):
        raise unknown("scale", scale, chosen.scales)
    folder = files.absolute(RUNS / f"{slug(chosen.name)}-{scale}" if workdir is None else workdir)

    def write(results: Results, data: Mapping[str, str]) -> None:
        report = report_of(chosen, results)
        report.files |= data
        lock.require_held()
        report.write(folder)
        if settings.progress:
            say(report.summary())

    lock = Lock(folder)
    if report_only:
        if only or overrides:
            raise InputError(
                "--report-only reuses the saved results, so it takes no --only or --config "
                "(`overrides` in Python)."
            )
        saved = read_results(folder, chosen.name, None if scale_omitted else scale)
        with lock:
            write(saved, {})
        return folder / "report.html"

    marker = json.dumps({"study": chosen.name, "scale": scale}) + "\n"
    _require_study(folder, marker)
    for path in flatten(overrides or {}):
        if any(f"{path}.".startswith(f"{fixed}.") for fixed in chosen.fixed(scale)):
            raise InputError(f"A study sets {path} itself. To vary it, use train or sweep.")

    all_conditions = list(chosen.conditions(scale))
    configs = _configs(all_conditions, overrides or {}, folder)
    conditions, parts = _select(only, all_conditions, configs, folder)
    cluster.require_one_job(workdir=folder)
    dashboards.require_installed(settings)
    workdirs = [folder / "runs" / name for name in configs]
    configs = dict(zip(configs, evaluated_alike(list(configs.values()), workdirs), strict=True))
    configs = {
        one.name: _with_saved_schedule(configs[one.name], folder / "runs" / one.name)
        for one in conditions
    }
    forecast = Forecast(_planned(configs, folder, settings))
    # Making a writer checks its run. A run that starts from another's weights gets its writer once
    # that source has been trained.
    writers = {
        one.name: RunWriter(configs[one.name], folder / "runs" / one.name)
        for one in conditions
        if not one.source
    }

    def write_report() -> None:
        if settings.progress:
            say("Analysing the runs, and writing the report.")
        results = _analyse(conditions, scale, parts, folder, settings)
        write(results, files_of(chosen.name, results))

    with contextlib.ExitStack() as stack:
        cluster.on_leader(lambda: stack.enter_context(lock))
        cluster.on_leader(lambda: files.write_file(folder / _MARKER, marker))
        show_progress = settings.progress and cluster.is_leader()
        for number, one in enumerate(conditions, 1):
            if one.source:
                writers[one.name] = RunWriter(configs[one.name], folder / "runs" / one.name)
            label = f"[{number}/{len(conditions)}] {one.label}"
            on_chunk = functools.partial(forecast.record, one.name) if show_progress else None
            train_runs([writers.pop(one.name)], settings, label, on_chunk)
        cluster.on_leader_at_length(write_report)
    return folder / "report.html"


def _require_study(folder: Path, marker: str) -> None:
    files.require_own(folder, _MARKER, "study")
    held = (
        (folder / _MARKER).read_text("utf-8", "replace") if (folder / _MARKER).exists() else marker
    )
    if held != marker:
        raise InputError(
            f"{folder} holds another study or scale: {held.strip()}. Choose another workdir."
        )


def _configs(
    conditions: list[Condition], overrides: Mapping[str, Any], folder: Path
) -> dict[str, Config]:
    configs: dict[str, Config] = {}
    if not conditions:
        raise InputError("A study needs at least one condition.")
    for one in conditions:
        if one.name in configs:
            raise InputError(f"The study has two conditions named {one.name!r}.")
        if one.source and one.source not in configs:
            raise unknown(f"earlier condition, as the source of {one.name},", one.source, configs)
        for analysis, options in one.analyses.items():
            if not callable(options):
                find("analysis", analysis)
            elif analysis == LOG or lookup("analysis", analysis):
                raise InputError(f"{analysis!r} is taken: give that function another name.")
        source = {"init.run": folder / "runs" / one.source} if one.source else {}
        configs[one.name] = resolve(make_config(one.config(), source, overrides))
    return configs


def _planned(
    configs: Mapping[str, Config], folder: Path, machine: MachineSettings
) -> dict[str, PlannedRun]:
    """Plans the unfinished runs, and announces them."""
    left = unfinished(configs, folder / "runs")
    if not left:
        return {}
    mention_idle_gpu()
    show_progress = machine.progress and cluster.is_leader()
    if show_progress:
        say(f"Planning {len(left)} of the study's {len(configs)} run(s).")
    plan = plan_runs(left, folder / "runs", machine)
    if show_progress:
        say(plan.summary)
    return plan.runs


def _with_saved_schedule(config: Config, path: Path) -> Config:
    """Returns `config` with the checkpoint schedule of the run at `path`, if that schedule has
    every step that `config` asks for."""
    directory = RunDirectory(path)
    if not directory.exists:
        return config
    schedule = build(CheckpointConfig, directory.description()["config"].get("checkpoint", {}))
    wanted = directory.resolve_data(config)
    held = dataclasses.replace(wanted, checkpoint=schedule)
    if checkpoint_steps(held) >= checkpoint_steps(wanted):
        return dataclasses.replace(config, checkpoint=schedule)
    return config


def _select(
    only: str | Sequence[str], conditions: list[Condition], configs: dict[str, Config], folder: Path
) -> tuple[list[Condition], set[str]]:
    """Returns the conditions to train or report on, and the parts that will then be finished."""
    members: dict[str, set[str]] = {}
    for one in conditions:
        for part in one.parts:
            members.setdefault(part, set()).add(one.name)
    choices = {normalize_name(name): {name} for name in configs}
    choices |= {normalize_name(part): names for part, names in members.items()}
    asked: set[str] = set()
    for word in coerce(only, tuple[str, ...], "only") or choices:
        if normalize_name(word) not in choices:
            raise unknown("part or condition", word, choices)
        asked |= choices[normalize_name(word)]
    for one in reversed(conditions):
        asked |= {one.source} if one.source and one.name in asked else set()

    steps = {name: RunDirectory(folder / "runs" / name).checkpoints.steps for name in configs}
    ready = asked | {name for name, config in configs.items() if config.total_steps in steps[name]}
    parts = {part for part, names in members.items() if names <= ready}
    kept = asked.union(*(members[part] for part in parts)) if parts else ready
    return [one for one in conditions if one.name in kept], parts


def _analyse(
    conditions: list[Condition], scale: str, parts: set[str], folder: Path, machine: MachineSettings
) -> Results:
    def opened(name: str) -> Run:
        run = Run(folder / "runs" / name)
        return run.with_machine(seeds_at_once=machine.seeds_at_once, memory_gb=machine.memory_gb)

    runs = {one.name: opened(one.name) for one in conditions}
    labels = {one.name: one.label for one in conditions}
    configs = {name: run.config for name, run in runs.items()}
    logs = {name: run.metrics for name, run in runs.items()}
    results = Results(scale, parts, labels, configs, {LOG: logs}, opened=runs)
    for one in conditions:
        cache = AnalysisCache(runs[one.name], folder / "analyses" / one.name)
        for analysis, options in one.analyses.items():
            try:
                table = cache.table(analysis, options)
            except NotEnoughData as error:
                results.gaps.setdefault(analysis, {})[one.name] = str(error)
            else:
                results.tables.setdefault(analysis, {})[one.name] = table
    return results
