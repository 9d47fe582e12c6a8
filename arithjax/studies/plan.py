"""Works out what a study's unfinished runs need, before any of them trains."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from arithjax.config import Config
from arithjax.ensemble import cluster
from arithjax.errors import InputError
from arithjax.storage import RunDirectory
from arithjax.training import capacity, checks
from arithjax.training.disk import disk_need, peak_bytes, require_disk
from arithjax.training.machine import MachineSettings
from arithjax.training.step import Trainer, trainer_for

_DISK_REMEDY = "Free some, choose a workdir on another disk, or run fewer parts with --only."


class PlannedRun(NamedTuple):
    """One unfinished run.

    Attributes:
      start: the step that it has reached.
      end: its last step.
      step_work: a number in proportion to the time for one step of all of its seeds.
    """

    start: int
    end: int
    step_work: int


class Plan(NamedTuple):
    """A study's unfinished runs by name, and a line that says what they will use."""

    runs: dict[str, PlannedRun]
    summary: str


def unfinished(configs: Mapping[str, Config], folder: Path) -> dict[str, Config]:
    """Returns the configs of the runs in `folder` that lack their last checkpoint."""
    found = {}
    for name, config in configs.items():
        directory = RunDirectory(folder / name)
        resolved = directory.resolve_data(config)
        if resolved.total_steps not in directory.checkpoints.steps:
            found[name] = resolved
    return found


def plan_runs(configs: Mapping[str, Config], folder: Path, machine: MachineSettings) -> Plan:
    """Returns the plan for one or more unfinished runs in `folder`, or refuses them if this machine
    cannot finish them all. It needs only shapes, so a run to copy weights from need not exist yet.
    """
    names = dict.fromkeys(config.train.precision for config in configs.values())
    precisions = [checks.require_precision(name) for name in names]

    trainers = {}
    runs = {}
    needs = []
    for name, config in configs.items():
        start = max(RunDirectory(folder / name).resume.steps, default=0)
        with _naming(name):
            trainers[name] = trainer_for(config)
            # Each run trains in a group of its own.
            needs.append([disk_need(trainers[name], config, start)])
        runs[name] = PlannedRun(start, config.total_steps, _step_work(trainers[name], config))
    disk = peak_bytes(needs)
    cluster.on_leader(lambda: require_disk(folder, disk, _DISK_REMEDY))

    # Memory comes last, since it takes a trace of each loss. Training uses those traces again.
    shardings = []
    for name, config in configs.items():
        with _naming(name):
            shardings.append(capacity.plan_sharding(trainers[name], len(config.seeds), machine))
    widest = max(shardings, key=lambda sharding: len(sharding.devices) * sharding.threads)

    summary = (
        f"Training {len(runs)} run(s) on {widest.hardware}, in "
        f"{' and '.join(precisions)}, with up to {capacity.readable_size(disk)} of disk."
    )
    return Plan(runs, summary)


@contextlib.contextmanager
def _naming(condition: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The condition {condition} cannot be trained. {error}") from error


def _step_work(trainer: Trainer, config: Config) -> int:
    """A transformer's matmuls cost about its size for each token."""
    spec = config.task.token_spec
    tokens = len(config.seeds) * config.batch_size * (spec.prompt_length + spec.answer_length)
    return tokens * capacity.size_in_bytes(trainer.network.shapes)
