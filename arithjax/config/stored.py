"""A config as run.json holds it."""

from typing import Any

from arithjax.config.components import is_shipped
from arithjax.config.fields import flatten
from arithjax.config.schema import Config

# A run can be extended, so its length is no part of its identity.
LENGTH_SETTINGS = ("train.epochs", "train.steps")
# A file is known by its problems, and not by its path.
FILE_SETTINGS = ("data.train_file", "data.test_file")

# Settings that are left out where they have these values. Default directory names are digests of
# the rest, and so stay the same when a setting is added.
_IMPLIED = {
    "task.answer_order": None,
    "data.train_fraction": None,
    "data.train_file": None,
    "data.test_file": None,
    "data.stream": None,
    "model.name": "transformer",
    "model.activation": "relu",
    "model.init_scale": 1,
    "model.eoi_at_start": False,
    "optimizer.name": "adamw",
    "optimizer.grokfast": 0,
    "optimizer.orthogonal_gradient": False,
    "optimizer.fixed_norm": False,
}


def stored(config: Config) -> dict[str, Any]:
    values = config.to_dict()
    values["data"]["stream"] = config.data.stream or None
    for path, implied in _IMPLIED.items():
        group, name = path.split(".")
        named_by_user = group in ("model", "optimizer") and not is_shipped(
            type(vars(config)[group])
        )
        if values[group].get(name) == implied and not named_by_user:
            values[group].pop(name, None)
    return values


def identity(config: Config) -> dict[str, Any]:
    """By dotted path, the settings that stay the same when a run is extended."""
    free = *LENGTH_SETTINGS, *FILE_SETTINGS
    return {k: v for k, v in flatten(stored(config)).items() if k not in free}


def with_implied(settings: dict[str, Any]) -> dict[str, Any]:
    return _IMPLIED | settings


def differences(
    there: dict[str, Any], here: dict[str, Any], *, only_known: bool = False
) -> list[str]:
    """A phrase for each path whose value differs; if `only_known`, of those that `there` has."""
    there, here = with_implied(there), with_implied(here)
    return [
        f"{path} is {there.get(path)} there and {here.get(path)} here"
        for path in (there if only_known else there | here)
        if there.get(path) != here.get(path)
    ]
