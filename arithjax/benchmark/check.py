"""`make gpu-check`: tests and times an accelerator, and keeps what it has if it is cut off."""

import contextlib
import json
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import numpy as np

from arithjax import backend
from arithjax.benchmark import accuracy, contest, ours
from arithjax.benchmark.suite import ACCELERATOR_STEPS
from arithjax.benchmark.workers import in_worker
from arithjax.benchmark.workloads import SHAPES, WORKLOADS
from arithjax.config import preset, resolve
from arithjax.config.fields import bounded
from arithjax.config.groups import PrecisionName
from arithjax.errors import ArithjaxError, InputError, Interrupted
from arithjax.randomness import Purpose, key_for
from arithjax.run import load, train
from arithjax.storage import RunDirectory, files, outputs
from arithjax.toolkit.analyzing import analyze
from arithjax.training import capacity
from arithjax.training.checks import require_precision
from arithjax.training.idle_gpu import describe_idle_gpu
from arithjax.training.step import trainer_for

_STEPS, _ROUNDS = {"paper": 2000, "tiny": 800}, 3
# PyTorch's bfloat16 is very slow on a CPU that lacks it.
_REHEARSAL_STEPS = 5
# Collatz's twelve layers take minutes to compile, and these two have all of their kernels.
_RACES: dict[str, dict[str, Any]] = {
    "ar_full": {},
    "mdm_full": {},
    "collatz": {"model.n_layers": 1},
    "shape_l": {},
}
_LONG_RUN = {"train.steps": 40, "eval": {"every": 40, "size": 64}, "checkpoint.per_decade": 0}
# For each costly analysis: its main metric, and its options in a rehearsal.
_COSTLY: dict[str, tuple[str, dict[str, Any]]] = {
    "sharpness": ("sharpness", {"size": 16}),
    "interchange": ("interchange_accuracy", {"iterations": 2, "dimensions": (1,), "size": 200}),
}


@dataclass(frozen=True)
class Settings:
    output: str
    scale: Literal["paper", "tiny"] | None = None
    no_peers: bool = False
    seconds: int = bounded(465, 1, 86_400)


class _OutOfTime(BaseException):
    pass


def check_machine(settings: Settings) -> None:
    """Each stage runs in a process of its own, so that a crash costs only that stage."""
    path, began = files.absolute(settings.output), time.monotonic()
    results: dict[str, Any] = {"finished": False, "failed": []}
    if path.is_file():
        outputs.set_aside([path])

    def record(name: str, value: Any) -> None:
        results[name], results["seconds"] = value, round(time.monotonic() - began)
        files.write_file(path, json.dumps(results, indent=1) + "\n")

    def stage(name: str, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            value = function(*arguments)
        except ArithjaxError as error:
            value = [*results.get(name, ()), {"error": str(error), "passed": False}]
        results["failed"] += [name] * any(row.get("passed") is False for row in value)
        record(name, value)
        print(f"{name}, at {results['seconds']} s:", *map(_line, value), sep="\n  ", flush=True)

    def race(name: str) -> list[dict[str, Any]]:
        workload = WORKLOADS[name]
        own_scale = workload.checked_scale(scale)
        config = workload.config(own_scale, precisions[-1], changes=_RACES[name])
        steps = _REHEARSAL_STEPS if machine["platform"] == "cpu" else ACCELERATOR_STEPS
        entries = contest.entries(config, machine["platform"], steps, peers=peers, lineup="check")
        found: list[dict[str, Any]] = []
        for result in contest.compete(list(entries), _ROUNDS, exclusive=True):
            facts = {"seeds": len(config.seeds), "precision": precisions[-1], **_RACES[name]}
            found.append(result | facts)
            record(name, found)
        return [*found, {"times as fast as": contest.ratios(found)}]

    peers = not settings.no_peers and contest.has_torch()
    with tempfile.TemporaryDirectory() as folder, _time_limit(settings.seconds):
        workdir = Path(folder) / "run"
        machine, precisions = in_worker(_machine)
        scale = settings.scale or ("tiny" if machine["platform"] == "cpu" else "paper")
        record("machine", machine | {"scale": scale, "precisions": precisions})
        print(f"jax {machine['jax']} on {machine['devices']}, at the {scale} scale.", flush=True)
        if machine["platform"] == "cpu":
            if note := describe_idle_gpu():
                raise ArithjaxError(note)
            print("JAX sees no accelerator here, so this only rehearses the check.", flush=True)
        elif machine["platform"] == "gpu" and not (peers or settings.no_peers):
            raise InputError(
                "PyTorch is missing, and the check times its peers in it. Install torch, or pass "
                "--no-peers (make gpu-check FLAGS=--no-peers)."
            )
        stage("kernels", in_worker, accuracy.check_kernels, scale, precisions)
        stage("run", in_worker, _stop_and_resume, scale, precisions[-1], workdir)
        stage("analyses", in_worker, _analyze_costly, scale, workdir)
        stage("streaming", in_worker, _stream, precisions[-1])
        stage("long", in_worker, _train_long, scale, precisions[-1])
        for name in _RACES:
            stage(name, race, name)
        record("finished", True)
    if results["failed"] or not results["finished"]:
        what = (
            f"failed at {', '.join(results['failed'])}" if results["failed"] else "ran out of time"
        )
        raise ArithjaxError(f"The check {what}. {path} has what was done.")
    if machine["platform"] == "cpu":
        verdict = "The rehearsal is over: no accelerator was checked"
    else:
        verdict = f"Passed on {machine['devices']}"
    timed = peers and machine["platform"] != "tpu"
    print(f"{verdict}{'' if timed else '; no peer was timed'}. The results are in {path}.")


def _machine() -> tuple[dict[str, Any], list[PrecisionName]]:
    # Sets JAX up, before anything asks it for a device.
    backend.platform()
    precisions = list(get_args(PrecisionName))
    try:
        require_precision("bfloat16")
    except InputError:
        precisions.remove("bfloat16")
    return ours.describe_machine(precisions[-1]), precisions


def _stop_and_resume(scale: str, precision: str, workdir: Path) -> list[dict[str, Any]]:
    """The main job, shortened: stopped by SIGTERM after its first evaluation, and then resumed."""
    steps = _STEPS[scale]
    config = preset(
        f"c2:mdm,{scale}",
        {"train.precision": precision, "train.steps": steps, "eval.every": steps // 8},
    )
    directory = RunDirectory(workdir)
    began = time.monotonic()

    def stop_soon() -> None:
        while not (directory.metrics.table()["step"] > 0).any():
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_soon, daemon=True).start()
    with contextlib.suppress(Interrupted):
        train(config, directory.path, progress=False)
    stopped_at = directory.resume.steps[-1]
    run = train(config, directory.path, progress=False)
    seconds, log = time.monotonic() - began, run.metrics
    loss = log[log["metric"] == "loss"].groupby("step")["value"].mean()
    analysed = [analyze(run, "accuracy", decoders="random", size=700), analyze(run, "geometry")]
    whole = (
        all(map(directory.checkpoints.is_intact, run.steps))
        and directory.gap(log, run.config, steps) is None
    )
    passed = stopped_at < steps and whole and not run.diverged and loss.iloc[-1] < loss.iloc[0]
    return [
        {
            "seeds": len(run.seeds),
            "precision": precision,
            "steps": steps,
            "stopped at": stopped_at,
            "saves that may wait": capacity.save_backlog(
                trainer_for(resolve(config)), len(run.seeds)
            ),
            "seconds, with compiling": seconds,
            "first loss": loss.iloc[0],
            "last loss": loss.iloc[-1],
            "passed": bool(
                passed and all(set(table["seed"]) == set(run.seeds) for table in analysed)
            ),
        }
    ]


def _analyze_costly(scale: str, workdir: Path) -> list[dict[str, Any]]:
    """The costly analyses of the main job's run, which must give every seed a number."""
    run = load(workdir)
    rows = []
    for name, (metric, brief_options) in _COSTLY.items():
        began = time.monotonic()
        table = analyze(run, name, **(brief_options if scale == "tiny" else {}))
        found = table[table["metric"] == metric]
        is_whole = set(found["seed"]) == set(run.seeds) and np.isfinite(found["value"]).all()
        rows.append(
            {
                "analysis": name,
                "seeds with a number": found["seed"].nunique(),
                "seconds, with compiling": time.monotonic() - began,
                "passed": bool(is_whole),
            }
        )
    return rows


def _train_long(scale: str, precision: str) -> list[dict[str, Any]]:
    """A short run of each objective at shape L, whose held-out loss must fall. A rehearsal
    takes one objective, since the stage's own code is the same for both."""
    rows = []
    for objective in ("ar",) if scale == "tiny" else ("ar", "mdm"):
        workload = SHAPES["l"].workload(objective, _REHEARSAL_STEPS)
        config = workload.config(workload.checked_scale(scale), precision, changes=_LONG_RUN)
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            log = train(config, folder, progress=False).metrics
        loss = log.query("metric == 'held_out_loss'").groupby("step")["value"].mean()
        rows.append(
            {
                "objective": objective,
                "seconds, with compiling": time.monotonic() - began,
                "first held-out loss": loss.iloc[0],
                "last held-out loss": loss.iloc[-1],
                "passed": bool(loss.iloc[-1] < loss.iloc[0]),
            }
        )
    return rows


def _stream(precision: str) -> list[dict[str, Any]]:
    """Problems that the host draws while the device trains."""
    overrides = {"data.resample": "step", "train": {"precision": precision, "steps": 200}}
    with tempfile.TemporaryDirectory() as folder:
        run = train(preset("gcd:tiny", overrides), folder, progress=False)
        loss = run.metrics.query("metric == 'loss'").groupby("step")["value"].mean()
    source = trainer_for(run.config).data.source
    drawn = jax.device_get(backend.jit(lambda: source.draw(key_for(0, Purpose.DATA), 500))())
    right = np.array_equal(drawn.answer, run.task.encode(run.task.decode(drawn)).answer)
    return [
        {
            "first loss": loss.iloc[0],
            "last loss": loss.iloc[-1],
            "answers are right": right,
            "passed": bool(run.config.data.stream and right and loss.iloc[-1] < loss.iloc[0]),
        }
    ]


@contextlib.contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    """Leaves the block when time is up."""

    def leave(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, leave)
    signal.alarm(seconds)
    try:
        with contextlib.suppress(_OutOfTime):
            yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def _line(row: dict[str, Any]) -> str:
    def cell(value: Any) -> str:
        return (
            f"{value:.3g}"
            if isinstance(value, float)
            else f"({_line(value)})"
            if isinstance(value, dict)
            else str(value)
        )

    return "; ".join(f"{name}: {cell(value)}" for name, value in row.items() if name != "group")
