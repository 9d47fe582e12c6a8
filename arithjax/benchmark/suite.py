"""Steady training steps of every contender, timed in turn, round after round."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import pandas as pd

from arithjax import backend
from arithjax.benchmark import growth, ours
from arithjax.benchmark.workers import Contender, Setup
from arithjax.config import preset
from arithjax.config.fields import bounded
from arithjax.config.schema import MAX_SEEDS, Config, Precision
from arithjax.errors import ArithjaxError, unknown
from arithjax.tasks import resolve


class Workload(NamedTuple):
    """`steps` make a round."""

    preset: str
    scale: str
    steps: int


WORKLOADS = {
    "ar": Workload("c2:ar", "paper", 25),
    "mdm": Workload("c2:mdm", "paper", 25),
    "retrain": Workload("retrain:ar", "paper", 25),
    "collatz": Workload("collatz:scratch", "quick", 100),
    "frozen_encoder": Workload("collatz:random_encoder", "quick", 100),
}
_WHOLE_RUNS = {"overhead": (growth.overhead, "paper"), "scaling": (growth.scaling, "quick")}
# The plain model takes a minute for an epoch of 30 seeds, so its rounds are shorter.
_PLAIN_SHARE = 5
_ACCELERATOR_STEPS = 100
_COMPILE_MODES = {None: "", "default": ", torch.compile", "reduce-overhead": ", compiled graphs"}


@dataclass(frozen=True)
class Settings:
    only: tuple[str, ...] = ()
    rounds: int = bounded(5, 1, 1000)
    seeds: int | None = bounded(None, 1, MAX_SEEDS)
    scale: Literal["tiny"] | None = None
    no_peers: bool = False
    precision: Precision = "float32"


def run_benchmarks(settings: Settings) -> None:
    for name in settings.only:
        if name not in WORKLOADS | _WHOLE_RUNS:
            raise unknown("benchmark", name, [*WORKLOADS, *_WHOLE_RUNS])
    # The contenders' processes share an accelerator, so none may claim all of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    backend.initialize()
    rate = ours.machine_flops_per_second(settings.precision)
    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    products = f"{settings.precision} products at {rate / 1e9:,.0f} GFLOP/s"
    print(f"jax {jax.__version__} on {devices}: {products}.")
    peers = not settings.no_peers and all(
        map(importlib.util.find_spec, ("torch", "transformer_lens"))
    )
    if not peers and not settings.no_peers:
        print("The peers are left out. To include them: pip install 'arithjax[peers]'")
    for name in settings.only or WORKLOADS:
        if name in _WHOLE_RUNS:
            measure, scale = _WHOLE_RUNS[name]
            _print(measure(settings.scale or scale, settings.precision))
        else:
            _compare(name, settings, rate, peers=peers)


def _compare(name: str, settings: Settings, machine_rate: float, *, peers: bool) -> None:
    workload = WORKLOADS[name]
    # Speed does not depend on the weights, so nothing is grafted.
    overrides: dict[str, Any] = {"init.copy": (), "train.precision": settings.precision}
    if settings.seeds:
        overrides["seeds"] = tuple(range(settings.seeds))
    config = resolve(preset(f"{workload.preset},{settings.scale or workload.scale}", overrides))
    print(f"\n{name}: {len(config.seeds)} seeds, {settings.rounds} rounds", flush=True)
    with contextlib.ExitStack() as stack:
        contenders = []
        for entry in _entries(config, workload, peers=peers):
            try:
                contender = stack.enter_context(contextlib.closing(Contender(*entry)))
                contender.warm_up()
                contenders.append(contender)
            except ArithjaxError as error:
                # torch.compile needs a C++ compiler, which a machine may lack.
                if "compile" not in entry[0]:
                    raise
                print(error)
        for _ in range(settings.rounds):
            for contender in contenders:
                contender.time_round()

    tuned, plain, *others = contenders
    rows = [
        {
            "contender": one.name,
            "ms a seed and step": 1e3 * one.median,
            "lowest": 1e3 * min(one.step_seconds),
            "highest": 1e3 * max(one.step_seconds),
            "s an epoch": one.median * config.steps_per_epoch,
            "x tuned": one.median / tuned.median,
            "compile s": one.first_step_seconds,
            "peak host GB": one.peak_bytes / 1e9,
        }
        for one in contenders
    ]
    _print(pd.DataFrame(rows))
    rate = ours.step_flops(config) / tuned.median
    best = (
        f", {min(one.median for one in others) / tuned.median:.2f} times the best peer"
        if others
        else ""
    )
    print(
        f"Tuned: {plain.median / tuned.median:.2f} times the plain model{best}; "
        f"{rate / 1e9:,.0f} GFLOP/s, {rate / machine_rate:.0%} of the machine's rate.",
        flush=True,
    )


def _entries(
    config: Config, workload: Workload, *, peers: bool
) -> Iterator[tuple[str, list[Setup], int, int]]:
    plain = dataclasses.replace(config, train=dataclasses.replace(config.train, fast_path=False))
    seeds, cores, on_cpu = len(config.seeds), backend.cpu_count(), backend.on_cpu()
    steps = workload.steps if on_cpu else _ACCELERATOR_STEPS
    yield "arithjax, tuned", [functools.partial(ours.setup, config)], seeds, steps
    yield "arithjax, plain", [functools.partial(ours.setup, plain)], seeds, steps // _PLAIN_SHARE
    peer = "TransformerLens" if config.model.architecture == "single_stack" else "nn.Transformer"
    for processes in sorted({1, cores if on_cpu else 1}) if peers else ():
        for mode, label in _COMPILE_MODES.items():
            if on_cpu and mode == "reduce-overhead":
                continue
            setup = functools.partial(_peer, config, compile_mode=mode, threads=cores // processes)
            name = peer + label + ", a process a core" * (processes > 1)
            yield name, [setup] * processes, processes, steps


def _peer(config: Config, **options: Any) -> Callable[[int], None]:
    from arithjax.benchmark import peers

    return peers.setup(config, **options)


def _print(table: pd.DataFrame) -> None:
    print(table.to_string(index=False, float_format=lambda value: f"{value:.3g}"), flush=True)
