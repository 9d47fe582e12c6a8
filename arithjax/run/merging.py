"""One run from several that differ only in their seeds."""

import collections
import dataclasses
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from arithjax.config import Config, stored
from arithjax.config.fields import flatten
from arithjax.errors import InputError, StorageError
from arithjax.run.run import PathLike, Run
from arithjax.storage import FORMAT, RunDirectory, files
from arithjax.storage.directory import origin
from arithjax.storage.lineage import Ancestor, Lineage
from arithjax.storage.lock import Lock
from arithjax.storage.snapshots import Snapshots, digest
from arithjax.tasks import file_source
from arithjax.training import probes
from arithjax.training.grafting import load_graft
from arithjax.training.writer import RunWriter


def merge(runs: Iterable[Run | PathLike], workdir: PathLike) -> Run:
    """Joins runs that differ only in their seeds, and leaves them as they are.

    Args:
      runs: runs or their directories, which have reached the same step.
      workdir: a new directory.

    Returns:
      An ordinary run with all the seeds in the order given, and the checkpoints that all have.

    Example:
      >>> later = arithjax.train(arithjax.preset("c2:ar,tiny", {"seeds": (2, 3)}), "runs/later")
      >>> arithjax.merge([run, later], "runs/all").seeds
      (0, 1, 2, 3)
    """
    listed = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    sources = [run if isinstance(run, Run) else Run(run) for run in listed]
    for run in sources:
        run.require_stored("checkpoints to merge")
    config, target = _joint_config(sources), files.absolute(workdir)
    with files.writing(target):
        taken = target.exists() and (not target.is_dir() or any(target.iterdir()))
    if taken or any(target.is_relative_to(run.path) for run in sources):
        raise InputError(f"{target} is not empty, or lies inside a run. Choose a new directory.")
    directories = [RunDirectory(run.path) for run in sources]
    step, log = _joint_step(directories), _joint_log(sources)

    # Made beside its place, so that no half-merged run is ever seen.
    partial = RunDirectory(target.with_name(f".{target.name}.merging{files.PARTIAL}"))
    with Lock(partial.path):
        try:
            _clear(partial)
            description = _description(sources, config)
            partial.keep_problems(config)
            Lineage(partial, config).keep((description["parent"] or {}).get("ancestors", ()))
            partial.metrics.rewrite(log[log["step"] <= step])
            for shared in _shared_steps([x.checkpoints for x in directories]):
                weights = _joined(x.checkpoints.read(shared) for x in directories)
                partial.checkpoints.write(shared, weights, origin(config))
            if step in _shared_steps([x.resume for x in directories]):
                partial.write_state(step, _joined(x.read_state(step, config) for x in directories))
            # Last, since this makes it a run.
            files.write_file(partial.path / "run.json", json.dumps(description, indent=2) + "\n")
            with files.writing(target):
                partial.path.rename(target)
        finally:
            shutil.rmtree(partial.path, ignore_errors=True)
    return Run(target, _trained=config)


def _clear(partial: RunDirectory) -> None:
    """Removes what a killed merge left."""
    for path in partial.path.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in (files.LOCK, files.LEASE):
            path.unlink()


def _joint_config(sources: Sequence[Run]) -> Config:
    if len(sources) < 2:
        raise InputError("merge needs two runs or more.")

    def settings(run: Run) -> dict[str, Any]:
        free = dict.fromkeys(("seeds", *stored.LENGTH_SETTINGS, *stored.FILE_SETTINGS))
        facts = {
            "the number of steps": run.config.total_steps,
            "imported": RunDirectory(run.path).is_imported,
        }
        digests = {
            f"data.{name}'s digest": x[:8]
            for name, x in file_source.digests(run.config.task, run.config.data).items()
        }
        return flatten(stored.stored(run.config)) | free | facts | digests

    first, *others = sources
    recorded = RunDirectory(first.path).description()["probes"]
    for other in others:
        probes.require_unchanged(RunDirectory(other.path), recorded)
        if differences := stored.differences(settings(first), settings(other)):
            raise InputError(
                f"Only seeds may differ. Between {first.path} (there) and {other.path} (here): "
                f"{'; '.join(differences)}."
            )
    seeds = tuple(seed for run in sources for seed in run.seeds)
    if twice := [seed for seed, count in collections.Counter(seeds).items() if count > 1]:
        raise InputError(f"seeds {twice} are in more than one of these runs.")
    return dataclasses.replace(first.config, seeds=seeds)


def _joint_step(directories: Sequence[RunDirectory]) -> int:
    reached = {x.path: max(x.checkpoints.steps + x.resume.steps, default=0) for x in directories}
    if len(set(reached.values())) > 1:
        where = ", ".join(f"{path} at {step:,}" for path, step in reached.items())
        raise InputError(f"These runs are at different steps: {where}. Finish them first.")
    if not _shared_steps([x.checkpoints for x in directories]):
        raise InputError("These runs have no checkpoint at the same step. Finish them first.")
    return max(reached.values())


def _joint_log(sources: Sequence[Run]) -> pd.DataFrame:
    logs = []
    for run in sources:
        log, gap = run.lineage.log()
        if gap:
            raise StorageError(gap)
        logs.append(log)
    shared = set.intersection(*(set(log["step"]) for log in logs))
    joined = pd.concat(logs).sort_values("step", kind="stable")
    return joined[joined["step"].isin(shared)]


def _description(sources: Sequence[Run], config: Config) -> dict[str, Any]:
    directories = [RunDirectory(run.path) for run in sources]
    descriptions = [directory.description() for directory in directories]
    parent = descriptions[0]["parent"]
    if directories[0].is_imported:
        checkpoints = [directory.checkpoints for directory in directories]
        parent = parent | {
            "digest": digest(_joined(x.read(config.total_steps) for x in checkpoints))
        }
    elif config.init.run and RunDirectory(config.init.run).exists:
        # Refuses a run whose graft's source has changed since.
        for run in sources:
            RunWriter(run.config, run.path)
        parent = load_graft(config, sources[0].network.shapes).parent
    if parent and "run" in parent:
        parent = parent | {"ancestors": _joint_ancestors(sources)}
    environments = [one for description in descriptions for one in description["environments"]]
    return descriptions[0] | {
        "format": FORMAT,
        "config": descriptions[0]["config"] | {"seeds": config.seeds},
        "parent": parent,
        "environments": list({json.dumps(one): one for one in environments}.values()),
    }


def _joint_ancestors(sources: Sequence[Run]) -> list[Ancestor]:
    first, *others = (run.lineage.ancestors for run in sources)

    def known_by(ancestors: list[Ancestor]) -> list[Ancestor]:
        return [x | {"data": x["data"] | dict.fromkeys(file_source.FILES)} for x in ancestors]

    if any(known_by(other) != known_by(first) for other in others):
        raise InputError("Only seeds may differ, and these runs were grafted from unlike runs.")
    return first


def _shared_steps(folders: Sequence[Snapshots]) -> list[int]:
    return sorted(set.intersection(*(set(folder.steps) for folder in folders)))


def _joined(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
