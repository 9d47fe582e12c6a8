"""Upgrades what formats 1 and 2 wrote, as it is read. No file is changed by opening it."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from flax import traverse_util

from arithjax.config.components import is_shipped
from arithjax.config.fields import flatten
from arithjax.config.schema import Config
from arithjax.optimizers import Optimizer
from arithjax.optimizers.modifications import magnification

if TYPE_CHECKING:
    import pandas as pd

    from arithjax.storage.lineage import Ancestor, Lineage

FORMAT = 3


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """run.json, with the settings that say how an older run was trained. `format` stays."""
    config = stored["config"]
    # Whatever methods the task has now, a run that does not say so had no scratchpad.
    config["task"].setdefault("use_scratchpad", False)
    if stored["format"] < FORMAT:
        for path, value in _implied(flatten(config)).items():
            group, name = path.split(".")
            config[group][name] = value
    return {"probes": {}} | stored


def origin(stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """What a checkpoint records of its run. Format 1 may record nothing."""
    if not stored or "format" in stored:
        return stored
    settings = stored["settings"]
    files = {f"data.{name}": stored.get(name) for name in ("train_file", "test_file")}
    return stored | {"settings": settings | _implied(settings | files)}


def as_begun(config: Config, held: dict[str, Any]) -> Config:
    """So that the command that began an older run still goes on with it. `held` is its config."""
    settings, data = flatten(held), config.data
    model: Any = config.model
    if settings.get("data.split") == "overlapping" and data.split == "disjoint" and data.test_file:
        data = dataclasses.replace(data, split="overlapping")
    if settings.get("model.eoi_at_start") and hasattr(model, "eoi_at_start"):
        model = dataclasses.replace(model, eoi_at_start=True)
    return dataclasses.replace(config, data=data, model=model)


def resume_state(
    state: dict[str, Any], made_by: dict[str, Any] | None, optimizer: Optimizer, step: int
) -> dict[str, Any]:
    """AdamW's moments stood apart, and none were magnified where `optimizer.eps` is tiny."""
    if made_by:
        return state
    leaves = dict(state.get("optimizer", {}))
    if moments := state.pop("moments", None):
        named = {"rule:0:mu": moments["first"], "rule:0:nu": moments["second"]}
        leaves |= traverse_util.flatten_dict(named, sep=":")
        leaves["rule:0:count"] = np.full(len(state["loss_sum"]), step, np.int32)
    if is_shipped(type(optimizer)) and (eps := getattr(optimizer, "eps", None)):
        for path, leaf in leaves.items():
            power = next((n for n, x in enumerate((":mu:", ":nu:"), 1) if x in path), 0)
            leaves[path] = leaf * magnification(eps) ** power if power else leaf
    return state | {"optimizer": leaves} if leaves else state


def log(
    table: "pd.DataFrame", described: dict[str, Any], config: Config, lineage: "Lineage"
) -> "pd.DataFrame":
    """Accuracies were float32, every test score was called held-out, and imported weights were
    scored on a training set that they never had."""
    if described["format"] == FORMAT:
        return table
    data = config.data
    for metric, size in ("train_accuracy", data.size), ("held_out_accuracy", data.held_out):
        count, value = min(config.eval_size, size), table["value"]
        exact = (value * count).round() / count
        table["value"] = value.mask(
            (table["metric"] == metric) & (abs(exact - value) < 1e-7), exact
        )
    if not (data.test_file or data.split != "disjoint" or described["parent"]):
        return table
    leaks = lineage.leaked[:, : config.eval_size].any(axis=1) | ~lineage.holds_out
    is_leaky = table["seed"].isin(np.array(config.seeds)[leaks])
    table["metric"] = table["metric"].mask(
        is_leaky, table["metric"].str.replace("held_out", "test")
    )
    kept = (table["metric"] != "train_accuracy") | lineage.knows_training
    return table[kept].reset_index(drop=True)


def ancestors(
    parent: dict[str, Any],
    folder: Path,
    config: Config,
    lineage_at: Callable[[str | Path], "Lineage | None"],
) -> list["Ancestor"]:
    """A graft recorded only its source's path. A study may have moved with its runs."""
    beside = folder.with_name(Path(parent["run"]).name)
    for path in config.init.run or parent["run"], parent["run"], beside:
        if source := lineage_at(path):
            return source.handed_down([copied["step"] for copied in parent["copied"]])
    warnings.warn(
        f"{folder} was grafted from {parent['run']}, which is gone. What that trained on is not "
        "known, and cannot be left out of held-out scores.",
        stacklevel=1,
    )
    return []


def _implied(settings: dict[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    only_tests = settings.get("data.test_file") and not settings.get("data.train_file")
    if only_tests and settings.get("data.split") == "disjoint":
        implied["data.split"] = "overlapping"
    order = settings.get("task.answer_order") or settings.get("task.digit_order")
    if settings.get("model.positions") == "coupled" and order == "msd_first":
        implied["model.eoi_at_start"] = True
    return implied
