"""The runs under a folder, from their files alone, so that no component need be imported."""

import os

import pandas as pd

from arithjax.config.fields import flatten
from arithjax.errors import StorageError
from arithjax.storage import files
from arithjax.storage.directory import RunDirectory

_MOST_SEEDS_LISTED = 6


def runs_under(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each: how far it is, and the settings in which it differs from the commonest."""
    root, rows, settings = files.absolute(folder), {}, {}
    for here, inside, names in os.walk(root):
        inside.sort()
        if "run.json" not in names:
            continue
        inside.clear()
        directory, name = RunDirectory(here), os.path.relpath(here, root)
        try:
            settings[name] = flatten(directory.description()["config"])
            rows[name] = _progress(directory, settings[name])
        except StorageError as error:
            rows[name] = {"differs in": str(error)}
    if not rows:
        raise StorageError(f"There is no run under {root}.")
    texts = pd.DataFrame(
        {name: {k: str(x) for k, x in own.items()} for name, own in settings.items()}
    )
    texts = texts.drop(index="seeds", errors="ignore").fillna("None")
    varying = texts[texts.nunique(axis="columns") > 1]
    for name in varying:
        # Where no value has a majority, every run shows its own.
        usual = varying.eq(varying[name], axis="index").mean(axis="columns") > 0.5
        own = (f"{path}={x}" for path, x in varying[name][~usual].items() if path in settings[name])
        rows[name].setdefault("differs in", " ".join(own))
    table = pd.DataFrame([{"run": name} | row for name, row in rows.items()], dtype=object)
    return table.fillna("")


def _progress(directory: RunDirectory, settings: dict) -> dict[str, str]:
    seeds, log = settings.get("seeds", []), directory.metrics.table()
    reached = max(directory.checkpoints.steps + directory.resume.steps, default=0)
    total = settings.get("train.steps") or _steps_of_epochs(settings)
    last = log[(log["step"] == log["step"].max()) & (log["metric"] == "held_out_accuracy")]
    return {
        "task": settings.get("task.name", ""),
        "seeds": ",".join(map(str, seeds))
        if len(seeds) <= _MOST_SEEDS_LISTED
        else f"{len(seeds):,} seeds",
        "step": f"{reached:,} of {total:,}" if total else f"{reached:,}",
        "held-out": f"{last['value'].mean():.3f}" if len(last) else "",
    }


def _steps_of_epochs(settings: dict) -> int | None:
    """None where only the task knows the training set's size."""
    size, batch, epochs = map(settings.get, ("data.size", "train.batch_size", "train.epochs"))
    if batch == "full":
        return epochs
    return epochs * (size // batch) if size and batch and epochs else None
