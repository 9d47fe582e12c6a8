"""The benchmark command: measured steps and whole runs, or estimates for a card."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from arithjax import lens
from arithjax.benchmark import contest, evaluation, growth, h100, ours, repeats, waits
from arithjax.benchmark.workers import in_worker
from arithjax.benchmark.workloads import SHAPES, WORKLOADS, Workload
from arithjax.config import Config
from arithjax.config.fields import bounded
from arithjax.config.groups import MAX_SEEDS, PrecisionName
from arithjax.errors import InputError, unknown
from arithjax.storage import files

ACCELERATOR_STEPS = 100
_WHOLE_RUNS = {"overhead": (growth.overhead, "paper"), "scaling": (growth.scaling, "quick")}
_WAITS = ("first_result", "patching", "long_start", "ablated_predict", "activations", "calls")
_SHARES = {f"share_{name}": name for name in SHAPES}
_BY_DEFAULT = (*WORKLOADS, "evaluation", *_SHARES, *(name for name in _WAITS if name != "calls"))
_EVALUATED_PROBLEMS = 512
_OBSERVED_SEEDS = 30


@dataclass(frozen=True)
class Settings:
    only: tuple[str, ...] = ()
    rounds: int = bounded(5, 1, 1000)
    seeds: int | None = bounded(None, 1, MAX_SEEDS)
    scale: Literal["tiny"] | None = None
    no_peers: bool = False
    brief: bool = False
    precision: PrecisionName = "float32"
    target: Literal["h100"] | None = None
    dump: str | None = None


def run_benchmarks(settings: Settings) -> None:
    known = [*WORKLOADS] if settings.target else [*_BY_DEFAULT, "calls", *_WHOLE_RUNS]
    for name in settings.only:
        if name not in known:
            raise unknown("benchmark", name, known)
    if settings.dump and not (settings.target and len(settings.only) == 1):
        raise InputError("--dump needs --target, and one workload in --only.")
    if settings.target:
        _estimate(settings)
        return
    machine = in_worker(ours.describe_machine, settings.precision)
    rate = f"{settings.precision} matmuls at {machine['flops'] / 1e9:,.0f} GFLOP/s"
    print(f"jax {machine['jax']} on {machine['devices']}: {rate}.")
    if not settings.no_peers and not (contest.has_torch() and lens.version()):
        lacking = "TransformerLens is" if contest.has_torch() else "The peers are"
        print(f"{lacking} left out. To mend that: pip install 'arithjax[peers]'")
    for name in settings.only or _BY_DEFAULT:
        if name in _WAITS:
            print(f"\n{name}: the median of {settings.rounds} round(s)", flush=True)
            _print(_wait(name, settings))
        elif name in _WHOLE_RUNS:
            measure, scale = _WHOLE_RUNS[name]
            _print(measure(settings.scale or scale, settings.precision))
        elif name == "evaluation":
            _evaluation(settings, machine["platform"])
        elif name in _SHARES:
            _share(name, settings, machine["platform"])
        else:
            _measure(name, settings, machine)


def _wait(name: str, settings: Settings) -> pd.DataFrame:
    peers = not settings.no_peers and lens.version() is not None
    if name == "first_result":
        return waits.first_result(settings.rounds, peers=peers)
    if name == "patching":
        return waits.patching(settings.rounds, settings.seeds, settings.scale, peers=peers)
    if name == "long_start":
        peers = not settings.no_peers and contest.has_torch()
        return waits.long_start(settings.rounds, settings.seeds, settings.scale, peers=peers)
    scale = settings.scale or "quick"
    if name == "ablated_predict":
        seeds = settings.seeds or 1
        config = WORKLOADS["shape_l"].config(scale, "float32", seeds, repeats.SHORT_RUN)
        return repeats.ablated_predict(config, settings.rounds, peers=peers)
    if name == "activations":
        seeds = settings.seeds or _OBSERVED_SEEDS
        config = WORKLOADS["ar"].config(scale, "float32", seeds, repeats.SHORT_RUN)
        return repeats.activations(config, settings.rounds, peers=peers)
    return waits.calls(settings.rounds)


def _evaluation(settings: Settings, platform: str) -> None:
    changes = {} if settings.scale else {"eval.size": _EVALUATED_PROBLEMS}
    config = _config(WORKLOADS["shape_l"], settings, platform, changes)
    print(f"\nevaluation: AR at shape L, {len(config.seeds)} seeds, {settings.rounds} rounds")
    print("The peer's memory includes JAX and the task, which give it its tokens.", flush=True)
    peers = not settings.no_peers and contest.has_torch() and platform != "tpu"
    entries = evaluation.entries(config, platform, peers=peers)
    results = contest.compete(entries, settings.rounds, exclusive=platform != "cpu", warm_up=False)
    columns = {"ms a seed and step": "ms a seed", "compile s": "first s"}
    _print_contest(list(results), columns)


def _share(name: str, settings: Settings, platform: str) -> None:
    shape = _SHARES[name]
    steps = WORKLOADS[f"shape_{shape}"].steps if platform == "cpu" else ACCELERATOR_STEPS
    print(f"\n{name}: evaluation's share of a run with default settings")
    print("This is the worst case: the model answers rightly, so no decoding stops early.")
    rows = []
    for objective in "ar", "mdm":
        workload = SHAPES[shape].workload(objective, steps)
        config = _config(workload, settings, platform, {"task.constant_answer": True})
        rows.append(in_worker(evaluation.share, config, steps, settings.rounds))
    _print(pd.DataFrame(rows))


def _config(
    workload: Workload, settings: Settings, platform: str, changes: dict[str, Any] | None = None
) -> Config:
    scale = workload.cpu_scale if platform == "cpu" else workload.accelerator_scale
    return workload.config(settings.scale or scale, settings.precision, settings.seeds, changes)


def _measure(name: str, settings: Settings, machine: dict[str, Any]) -> None:
    workload, platform = WORKLOADS[name], machine["platform"]
    steps = workload.steps if platform == "cpu" else ACCELERATOR_STEPS
    config = _config(workload, settings, platform)
    print(f"\n{name}: {len(config.seeds)} seeds, {settings.rounds} rounds", flush=True)
    peers = not settings.no_peers and contest.has_torch()
    lineup: contest.Lineup = "brief" if settings.brief else "full"
    entries = contest.entries(config, platform, steps, peers=peers, lineup=lineup)
    results = list(contest.compete(list(entries), settings.rounds, exclusive=platform != "cpu"))
    _print_contest(results, {})
    milliseconds = next(row["ms a seed and step"] for row in results if "error" not in row)
    rate = in_worker(ours.step_flops, config, platform) / milliseconds * 1e3
    print(
        f"{rate / 1e9:,.0f} GFLOP/s, {rate / machine['flops']:.0%} of the machine's rate.",
        flush=True,
    )


def _estimate(settings: Settings) -> None:
    card, rows = h100.device(), []
    for name in settings.only or WORKLOADS:
        config = WORKLOADS[name].config(
            settings.scale or WORKLOADS[name].accelerator_scale, settings.precision, settings.seeds
        )
        compiled = h100.compile_step(config, card)
        if settings.dump:
            files.write_file(files.absolute(settings.dump), compiled.as_text())
        costs = h100.estimate(compiled, settings.precision)
        costs["estimated minutes a run"] = costs["estimated ms a step"] * config.total_steps / 6e4
        rows.append({"workload": name, "seeds": len(config.seeds), **costs})
    print(f"A step of all seeds in {settings.precision}, as compiled for an H100.")
    print("The times are estimates: nothing was run.")
    _print(pd.DataFrame(rows))


def _print_contest(results: list[dict[str, Any]], renamed_columns: dict[str, str]) -> None:
    timed = [result for result in results if "error" not in result]
    _print(pd.DataFrame(timed).drop(columns="group").rename(columns=renamed_columns))
    for result in results:
        if "error" in result:
            print(result["error"])
    for group, ratio in contest.ratios(results).items():
        print(f"{ratio:.2f} times as fast as {group}.")


def _print(table: pd.DataFrame) -> None:
    print(table.to_string(index=False, float_format=lambda value: f"{value:.3g}"), flush=True)
