"""A config as run.json holds it. One that format 1 can express is written as format 1 wrote it."""

from typing import Any

from arithjax.config.components import is_shipped
from arithjax.config.fields import flatten
from arithjax.config.schema import Config

# A run can be extended, so its length is no part of its identity.
LENGTH_SETTINGS = ("train.epochs", "train.steps")
# A file is known by its problems, and not by its path.
FILE_SETTINGS = ("data.train_file", "data.test_file")

# Settings that format 1 lacks, with the value that it implies.
_IMPLIED = {
    "task.answer_order": None,
    "data.train_fraction": None,
    "data.train_file": None,
    "data.test_file": None,
    "data.stream": None,
    "model.name": "transformer",
    "model.activation": "relu",
    "model.init_scale": 1,
    "optimizer.name": "adamw",
    "optimizer.grokfast": 0,
    "optimizer.orthogonal_gradient": False,
    "optimizer.fixed_norm": False,
}
# Settings that have gained choices since, with those that format 1 has.
_CHOICES = {
    "model.norm": ("pre", "post"),
    "model.positions": ("learned", "sinusoidal"),
    "objective.name": ("ar", "mdm"),
}
_LATER_TASKS = ("modular", "variable_addition")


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


def format_of(config: Config) -> int:
    """The lowest format that can hold a run of `config`."""
    settings = flatten(stored(config))
    later = (
        settings.keys() & _IMPLIED.keys()
        or any(settings[path] not in choices for path, choices in _CHOICES.items())
        or settings["train.batch_size"] == "full"
        or settings["task.name"] in _LATER_TASKS
        or 0 in (settings["model.d_mlp"], settings["model.decoder.d_mlp"])
    )
    return 2 if later else 1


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
