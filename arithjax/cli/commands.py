"""One function for each command. They import the library late, so that `--help` is instant."""

import dataclasses
import fnmatch
import itertools
import os
from argparse import Namespace
from pathlib import Path
from typing import Any, Literal

import arithjax
from arithjax import catalogue
from arithjax.cli.output import show
from arithjax.cli.parsing import split_values
from arithjax.config import components, resolve
from arithjax.config.fields import build, coerce, normalize_name
from arithjax.config.naming import default_workdir, slug
from arithjax.errors import InputError, NotEnoughData, StorageError, unknown


def train(flags: Namespace) -> None:
    config, machine = resolve(_config(flags)), _machine(flags)
    workdir = default_workdir(config, flags.config) if flags.workdir is None else flags.workdir
    run = arithjax.train(config, workdir, **machine)
    from arithjax.reporting.tables import summary_text

    log = run.metrics
    _show_once(summary_text(log[log["step"] == log["step"].max()]), f"The run is in {run.path}")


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
        over.setdefault(path.strip().removeprefix("config."), []).extend(split_values(values))
    config, machine = _config(flags), _machine(flags)
    workdir = sweep_workdir(config, flags.config, over) if flags.workdir is None else flags.workdir
    _show_once(summary_text(arithjax.sweep(config, over, workdir, **machine).drop(columns="run")))


def reproduce(flags: Namespace) -> None:
    _import(flags)
    options = {"only": flags.only, "overrides": flags.overrides, **_machine(flags)}
    options["report_only"] = flags.report_only
    _show_once(f"Report: {arithjax.reproduce(flags.study, flags.scale, flags.workdir, **options)}")


def analyze(flags: Namespace) -> None:
    from arithjax.toolkit.analyzing import applies, options_of

    run = _load(flags).with_machine(seeds_at_once=flags.seeds_at_once, memory_gb=flags.memory_gb)
    name = normalize_name(flags.name)
    options = _options(flags)
    if name != "all":
        _analyze(run, name, options, flags.output)
        return
    analyses = dict(sorted(components.registered("analysis").items()))
    known = dict.fromkeys(option for one in analyses.values() for option in options_of(one))
    for option in options.keys() - known:
        raise unknown("option", option, known)
    for name, analysis in analyses.items():
        if applies(analysis, run):
            show(f"\n== {name}")
            if analysis.costly:
                show("It can take minutes a checkpoint, so ask for it by name.")
                continue
            own = {key: value for key, value in options.items() if key in options_of(analysis)}
            try:
                _analyze(run, name, own, flags.output)
            except NotEnoughData as error:
                show(error)


def compare(flags: Namespace) -> None:
    from arithjax.comparison import differences, output, sources
    from arithjax.reporting import saved
    from arithjax.storage import files, outputs
    from arithjax.toolkit import style

    _import(flags)
    folder, runs = files.absolute(flags.output), sources.labelled(flags.runs)
    options = _options(flags)
    measured = sources.measure(runs, flags.name, flags.metric, options)
    table, stem = differences(measured), slug(f"{flags.name}-{measured.metric}")
    paths = [folder / f"{stem}.{ending}" for ending in ("csv", "png", "json")]
    named = [word.partition("=")[2] for word in flags.runs if "=" in word.rstrip("=")]
    outputs.require_free(paths, [*flags.runs, *named, *_files_among(options)])
    show(output.as_text(table, measured))
    contents = saved.to_csv(table).encode(), style.render(output.draw(measured), "png")
    record = {
        "runs": flags.runs,
        "analysis": flags.name,
        "metric": measured.metric,
        "options": options,
    }
    show(outputs.save(dict(zip(paths, contents, strict=False)), record))


def merge(flags: Namespace) -> None:
    _import(flags)
    run = arithjax.merge(flags.runs, flags.workdir)
    show(f"The run is in {run.path}: {len(run.seeds)} seeds, at step {run.steps[-1]:,}.")


def list_runs(flags: Namespace) -> None:
    from arithjax.storage.listing import runs_under

    show(runs_under(flags.folder).to_string(index=False))


def plot(flags: Namespace) -> None:
    output = _figure_path("--output", flags.output)
    if (flags.workdir is None) == (flags.table is None) or (flags.analysis and not flags.table):
        raise InputError("Give plot either --workdir, or --table and perhaps --analysis.")
    if flags.table is None:
        run = _load(flags)
        _save_figure(arithjax.plot_training(run), output or run.path / "analysis" / "training.png")
        return
    _import(flags)
    path = Path(flags.table).expanduser()
    figure = arithjax.plot_analysis(arithjax.read_table(path), flags.analysis or path.stem)
    _save_figure(figure, output or path.with_name(f"{path.stem}-plot.png"))


def predict(flags: Namespace) -> None:
    import pandas as pd

    trace, run = _figure_path("--trace", flags.trace), _load(flags)
    how = {"step": run.checkpoint(flags.step), "decoder": flags.decoder}
    how |= {"tokens_per_step": flags.tokens_per_step, "temperature": flags.temperature or 0}
    task, given = run.task, [run.task.parse(problem) for problem in flags.problems]
    given += task.read_file(arithjax.read_problems(flags.file)) if flags.file else []
    if not given:
        raise InputError("Give at least one problem, or --problems=FILE.")
    texts, true = (list(map(spell, given)) for spell in (task.problem_text, task.answer_text))
    answers = run.predict(task.encode(given), samples=flags.samples, **how)
    names = [f"seed {seed}" for seed in run.seeds]
    if answers.ndim == 3:
        names = [f"{name}, sample {index}" for name in names for index in range(answers.shape[2])]
        answers = answers.swapaxes(1, 2).reshape(len(names), -1)
    table = pd.DataFrame([true, *answers], ["true", *names], texts)
    # A file's many problems get a row each.
    show((table.T if flags.file else table).to_string())
    if trace:
        _save_figure(arithjax.plot_trace(run, texts[0], **how), trace)


def problems(flags: Namespace) -> None:
    from arithjax.storage import files

    run, path = _load(flags), files.absolute(flags.output)
    if coerce(flags.set, Literal["train", "test"], "--set") == "test":
        chosen = run.held_out
    elif run.config.data.resample == "never":
        chosen = run.training_set.take(run.index_of(flags.seed))
    else:
        raise InputError("This run resamples, and so has no one training set.")
    text = run.task.file_text(run.task.decode(chosen), path.suffix.lower())
    files.write_new({path: text.encode()})
    show(f"Wrote {chosen.size:,} problems to {path}.")


def export(flags: Namespace) -> None:
    run = _load(flags)
    folder = arithjax.to_safetensors(run, flags.output, seed=flags.seed, step=flags.step)
    show(f"Wrote {folder / 'model.safetensors'} and config.json.")


def presets(flags: Namespace) -> None:
    from arithjax.config.presets import summaries

    for name, summary in summaries().items():
        show(f"{name:18}{summary}")


def benchmark(flags: Namespace) -> None:
    from arithjax.benchmark.suite import Settings, run_benchmarks

    names = [field.name for field in dataclasses.fields(Settings)]
    run_benchmarks(build(Settings, {name: getattr(flags, name) for name in names}))


def check(flags: Namespace) -> None:
    from arithjax.benchmark.check import Settings, check_machine

    names = "output", "scale", "no_peers", "seconds"
    check_machine(build(Settings, {name: getattr(flags, name) for name in names}))


def _import(flags: Namespace) -> list[Any]:
    return [
        defined for file in dict.fromkeys(flags.imports) for defined in components.import_file(file)
    ]


def _options(flags: Namespace) -> dict[str, Any]:
    """Those of an analysis."""
    given = {name: getattr(flags, name) for name in catalogue.options()}
    return {name: x for name, x in given.items() if x is not None} | flags.options


def _load(flags: Namespace) -> "arithjax.Run":
    _import(flags)
    return arithjax.load(flags.workdir)


def _figure_path(flag: str, path: str | None) -> Path | None:
    from arithjax.storage.files import absolute

    if path and not path.endswith((".png", ".pdf")):
        raise InputError(f"{flag} must end in .png or .pdf, not {path!r}.")
    return absolute(path) if path else None


def _save_figure(figure: Any, path: Path) -> None:
    from arithjax.storage import outputs
    from arithjax.toolkit import style

    outputs.require_free([path])
    show(outputs.save({path: style.render(figure, path.suffix[1:])}))


def _files_among(options: dict[str, Any]) -> list[str]:
    texts = (x for x in options.values() if isinstance(x, str))
    return [x for x in texts if os.path.isfile(os.path.expanduser(x))]  # noqa: PTH111, PTH113 (Path's can raise)


def _analyze(run: "arithjax.Run", name: str, options: dict[str, Any], output: str | None) -> None:
    from arithjax.reporting import figures, saved, tables
    from arithjax.storage import files, outputs
    from arithjax.toolkit import style

    folder = run.path / "analysis" if output is None else files.absolute(output)
    paths = [folder / f"{slug(name)}.{ending}" for ending in ("csv", "png", "json")]
    outputs.require_free(paths, [run.path / "metrics.csv", *_files_among(options)])
    table = arithjax.analyze(run, name, **options)
    analysis = figures.drawer_of(components.find("analysis", name))
    hidden = [fnmatch.filter(table["metric"].unique(), x) for x in analysis.unprinted]
    printed = table[~table["metric"].isin(list(itertools.chain(*hidden)))]
    show(*[tables.summary_text(printed)] if len(printed) else (), *analysis.findings(table))
    figure = arithjax.plot_analysis(run, name, table)
    contents = saved.to_csv(table).encode(), style.render(figure, "png")
    record = {"run": run.path, "analysis": name, "options": options}
    try:
        show(outputs.save(dict(zip(paths, contents, strict=False)), record))
    except StorageError as error:
        raise StorageError(f"{error} Use --output=DIR to write elsewhere.") from error


def _config(flags: Namespace) -> Any:
    """The preset with its overrides. An imported task stands in, unless the config names one."""
    defined = {one.name: one for one in _import(flags) if one.kind == "task"}
    config = arithjax.preset(flags.config, flags.overrides)
    if not defined or config.task.get("name") in defined or "task.name" in flags.overrides:
        return config
    if len(defined) > 1:
        raise InputError(f"The tasks {', '.join(defined)} were imported: set --config.task.name.")
    return arithjax.preset(flags.config, flags.overrides, task=next(iter(defined.values())))


def _machine(flags: Namespace) -> dict[str, Any]:
    """Joins the job's other processes, if there are any, and gives the machine's settings."""
    from arithjax.ensemble import cluster

    given = [flags.coordinator, flags.processes, flags.process_id]
    if given.count(None) not in (0, 3):
        raise InputError("Give all of --coordinator, --processes and --process-id, or none.")
    if flags.coordinator and not 0 <= flags.process_id < flags.processes:
        raise InputError(
            f"--process-id must be from 0 to --processes less 1, not {flags.process_id}."
        )
    if flags.distributed is False:
        if flags.coordinator:
            raise InputError("--no-distributed and --coordinator do not go together.")
    elif flags.coordinator or flags.distributed or cluster.detected():
        cluster.join(*given)
    settings = {
        name: getattr(flags, name)
        for name in ("seeds_at_once", "memory_gb", "tensorboard", "wandb")
    }
    return settings | {"progress": not flags.quiet}


def _show_once(*lines: str) -> None:
    from arithjax.ensemble import cluster

    if cluster.is_leader():
        show(*lines)
