"""A config as run.json holds it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from arithjax.config.fields import flatten
from arithjax.config.schema import DEFAULT_COMPONENTS, Config

# A run can be extended, so its length is no part of its identity.
LENGTH_SETTINGS = ("train.epochs", "train.steps")
# A file is known by its problems, and not by its path.
FILE_SETTINGS = ("data.train_file", "data.test_file")


def stored(config: Config) -> dict[str, Any]:
    values = config.to_dict()
    values["data"]["stream"] = config.data.stream or None
    for path, default in implied_by(vars(config)).items():
        group, name = path.split(".")
        if values[group][name] == default:
            del values[group][name]
    return values


def identity(config: Config) -> dict[str, Any]:
    """By dotted path, the settings that stay the same when a run is extended."""
    free = *LENGTH_SETTINGS, *FILE_SETTINGS
    return {k: v for k, v in flatten(stored(config)).items() if k not in free}


def implied_by(groups: Mapping[str, Any]) -> dict[str, Any]:
    """The values that `stored` leaves out, for these groups of settings or their classes."""
    return {f"{kind}.name": DEFAULT_COMPONENTS[kind] for kind in ("model", "optimizer")} | {
        f"{kind}.{field.name}": field.default
        for kind, group in groups.items()
        for field in (dataclasses.fields(group) if dataclasses.is_dataclass(group) else ())
        if field.metadata.get("implied")
    }


def differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    """A phrase for each path whose value differs."""
    return [
        f"{path} is {there.get(path)} there and {here.get(path)} here"
        for path in there | here
        if there.get(path) != here.get(path)
    ]
