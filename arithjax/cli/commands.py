"""One function for each command. They import the library late, so that `--help` is instant."""

import dataclasses
from argparse import Namespace
from typing import Any

import arithjax
from arithjax.analysis.options import ANALYSES, HELP
from arithjax.config.fields import normalize_name
from arithjax.errors import InputError, NotEnoughData, StorageError


def train(flags: Namespace) -> None:
    from arithjax.config.naming import default_workdir
    from arithjax.reporting.tables import summary_text
    from arithjax.tasks import resolve

    config, machine = resolve(_config(flags)), _machine(flags)
    workdir = default_workdir(config, flags.config) if flags.workdir is None else flags.workdir
    run = arithjax.train(config, workdir, **machine)
    log = run.metrics
    _print_once(summary_text(log[log["step"] == log["step"].max()]), f"The run is in {run.path}")


def sweep(flags: Namespace) -> None:
    from arithjax.reporting.tables import summary_text
    from arithjax.sweeps import sweep_workdir

    over: dict[str, list[str]] = {}
    for entry in flags.over:
        path, equals, values = entry.partition("=")
        if not equals:
            raise InputError(
                f"--over takes PATH=A,B, such as optimizer.weight_decay=0,1, not {entry!r}."
            )
        listed = [value for value in values.split(",") if value.strip()]
        over.setdefault(path.strip().removeprefix("config."), []).extend(listed)
    config, machine = _config(flags), _machine(flags)
    workdir = sweep_workdir(config, flags.config, over) if flags.workdir is None else flags.workdir
    _print_once(summary_text(arithjax.sweep(config, over, workdir, **machine).drop(columns="run")))


def reproduce(flags: Namespace) -> None:
    options = {"only": flags.only, "overrides": flags.overrides, **_machine(flags)}
    _print_once(f"Report: {arithjax.reproduce(flags.study, flags.scale, flags.workdir, **options)}")


def analyze(flags: Namespace) -> None:
    from arithjax.analysis.registry import applies

    run, name = arithjax.load(flags.workdir, flags.task), normalize_name(flags.name)
    options = {option: value for option in HELP if (value := getattr(flags, option)) is not None}
    if name != "all":
        _analyze(run, name, options, flags.output)
        return
    for name, entry in ANALYSES.items():
        if applies(name, run):
            print(f"\n== {name}")
            own = {key: value for key, value in options.items() if key in ("step", *entry.options)}
            try:
                _analyze(run, name, own, flags.output)
            except NotEnoughData as error:
                print(error)


def predict(flags: Namespace) -> None:
    import pandas as pd

    from arithjax.reporting.style import save
    from arithjax.storage.files import absolute

    if flags.trace and not flags.trace.endswith((".png", ".pdf")):
        raise InputError(f"--trace must end in .png or .pdf, not {flags.trace!r}.")
    run, how = (
        arithjax.load(flags.workdir, flags.task),
        {"step": flags.step, "decoder": flags.decoder},
    )
    answers = run.predict(flags.problems, **how)
    true = [str(run.task.answer(*run.task.parse(problem))) for problem in flags.problems]
    rows = ["true", *(f"seed {seed}" for seed in run.seeds)]
    print(pd.DataFrame([true, *answers], rows, [p.strip() for p in flags.problems]).to_string())
    if flags.trace:
        save(arithjax.plot_trace(run, flags.problems[0], **how), absolute(flags.trace))


def export(flags: Namespace) -> None:
    run = arithjax.load(flags.workdir, flags.task)
    folder = arithjax.to_safetensors(run, flags.output, seed=flags.seed, step=flags.step)
    print(f"Wrote {folder / 'model.safetensors'} and config.json.")


def presets(flags: Namespace) -> None:
    from arithjax.config.presets import summaries

    for name, summary in summaries().items():
        print(f"{name:18}{summary}")


def benchmark(flags: Namespace) -> None:
    from arithjax.benchmark.suite import Settings, run_benchmarks
    from arithjax.config.fields import build

    names = [field.name for field in dataclasses.fields(Settings)]
    run_benchmarks(build(Settings, {name: getattr(flags, name) for name in names}))


def _analyze(run: "arithjax.Run", name: str, options: dict[str, Any], output: str | None) -> None:
    from arithjax.reporting import figures, style, tables
    from arithjax.storage import files

    folder = run.path / "analysis" if output is None else files.absolute(output)
    table = arithjax.analyze(run, name, **options)
    print(tables.summary_text(table))
    try:
        files.write_file(folder / f"{name}.csv", tables.to_csv(table))
    except StorageError as error:
        raise StorageError(f"{error} Use --output=DIR to write elsewhere.") from error
    style.save(figures.analysis_figure(run, name, table), folder / f"{name}.png")
    print(f"Wrote {folder / name}.csv and {name}.png.")


def _config(flags: Namespace) -> Any:
    """The preset with its overrides. A task file's task stands in, unless the config names one."""
    if flags.task is None:
        return arithjax.preset(flags.config, flags.overrides)
    from arithjax.tasks import import_tasks

    defined = {task.name: task for task in import_tasks(flags.task)}
    config = arithjax.preset(flags.config, flags.overrides)
    if config.task.get("name") in defined or "task.name" in flags.overrides:
        return config
    if len(defined) > 1:
        raise InputError(f"{flags.task} defines {', '.join(defined)}: set --config.task.name.")
    return arithjax.preset(flags.config, flags.overrides, task=next(iter(defined.values())))


def _machine(flags: Namespace) -> dict[str, Any]:
    """Joins the job's other processes, if there are any, and gives the machine's settings."""
    from arithjax.training import cluster

    given = [flags.coordinator, flags.processes, flags.process_id]
    if given.count(None) not in (0, 3):
        raise InputError("Give all of --coordinator, --processes and --process-id, or none.")
    if flags.coordinator or cluster.detected():
        cluster.join(*given)
    settings = {
        name: getattr(flags, name) for name in ("seeds_at_once", "memory_gb", "tensorboard")
    }
    return settings | {"progress": not flags.quiet}


def _print_once(*lines: str) -> None:
    from arithjax.training import cluster

    if cluster.is_leader():
        print(*lines, sep="\n")
