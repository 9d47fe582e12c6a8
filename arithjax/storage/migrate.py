"""Upgrades what formats 1 and 2 wrote, as it is read. No file is changed by opening it."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import jax

from arithjax.config.components import is_shipped
from arithjax.config.fields import flatten
from arithjax.config.schema import Config
from arithjax.optimizers.modifications import magnification

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 3


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """run.json, with the settings that say how an older run was trained. `format` stays."""
    if stored["format"] < FORMAT:
        config = stored["config"]
        for path, value in _implied(flatten(config)).items():
            group, name = path.split(".")
            config[group][name] = value
    return stored


def origin(stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """What a checkpoint records of its run."""
    if not stored or "format" in stored:
        return stored
    settings = stored["settings"]
    files = {f"data.{name}": stored.get(name) for name in ("train_file", "test_file")}
    return stored | {"settings": settings | _implied(settings | files)}


def as_begun(config: Config, held: dict[str, Any]) -> Config:
    """So that the command that began an older run still goes on with it. `held` is its config."""
    settings, data, model = flatten(held), config.data, config.model
    if settings.get("data.split") == "overlapping" and data.split == "disjoint" and data.test_file:
        data = dataclasses.replace(data, split="overlapping")
    if settings.get("model.eoi_at_start") and isinstance(model, TransformerConfig):
        model = dataclasses.replace(model, eoi_at_start=True)  # type: ignore[call-arg]
    return dataclasses.replace(config, data=data, model=model)


def resume_state(
    state: dict[str, Any], made_by: dict[str, Any] | None, optimizer: OptimizerConfig
) -> dict[str, Any]:
    """Moments were not magnified, where `optimizer.eps` is tiny."""
    if made_by or not isinstance(optimizer, AdamConfig) or not is_shipped(type(optimizer)):
        return state
    powers, factor = {"first": 1, "mu": 1, "second": 2, "nu": 2}, magnification(optimizer.eps)

    def magnified(path: Any, leaf: Any) -> Any:
        words = jax.tree_util.keystr(path, simple=True, separator=":").split(":")
        power = next((powers[word] for word in words if word in powers), 0)
        return leaf * factor**power if power and words[0] != "params" else leaf

    return jax.tree.map_with_path(magnified, state)


def log(table: "pd.DataFrame", leaky: Collection[int], *, has_training: bool) -> "pd.DataFrame":
    """Every test score was called held-out, also for the `leaky` seeds, and imported weights were
    scored on a training set that they never had."""
    renamed = table["metric"].str.replace("held_out_", "test_")
    table = table.assign(metric=table["metric"].mask(table["seed"].isin(leaky), renamed))
    return table[(table["metric"] != "train_accuracy") | has_training].reset_index(drop=True)


def _implied(settings: dict[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    only_tests = settings.get("data.test_file") and not settings.get("data.train_file")
    if only_tests and settings.get("data.split") == "disjoint":
        implied["data.split"] = "overlapping"
    order = settings.get("task.answer_order") or settings.get("task.digit_order")
    if settings.get("model.positions") == "coupled" and order == "msd_first":
        implied["model.eoi_at_start"] = True
    return implied
