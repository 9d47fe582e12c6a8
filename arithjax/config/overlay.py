"""Lays configs over one another, and checks the result once: from a ConfigDict to a `Config`."""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference

from arithjax.config import components
from arithjax.config.components import Component
from arithjax.config.fields import build, coerce, flatten, is_none, normalize_name
from arithjax.config.groups import MAX_SET_SIZE
from arithjax.config.schema import DEFAULT_COMPONENTS, Config
from arithjax.errors import InputError

_SIZES = ("data.size", "data.held_out")
# Setting one clears its alternatives.
_ALTERNATIVES = {
    "train.epochs": ("train.steps",),
    "train.steps": ("train.epochs",),
    "data.train_fraction": (*_SIZES, "data.train_file", "data.test_file"),
    "data.train_file": ("data.size", "data.train_fraction"),
    "data.test_file": ("data.held_out", "data.train_fraction"),
    **dict.fromkeys(_SIZES, ("data.train_fraction",)),
}


class Editable(ConfigDict):
    """A config or one of its groups. Its assignments mean what one more layer of overrides does."""

    def __setitem__(self, key: str, value: Any) -> None:
        changed = key in self
        super().__setitem__(key, value)
        if not changed or is_none(value):
            return
        assigned = self.__dict__.setdefault("_assigned", set())
        assigned.add(key)
        for path, others in _ALTERNATIVES.items():
            for other in (x.rpartition(".")[2] for x in others if path.endswith(f".{key}")):
                if other in self and other not in assigned:
                    super().__setitem__(other, None)

    def get_type(self, key: str) -> Any:
        """absl has no flag for the type of None. Text is read when the config is checked."""
        kind = super().get_type(key)
        return str if kind is type(None) else kind


def overlay(*layers: Any) -> ConfigDict:
    """The defaults with each layer (a config, or values by dotted path) laid over the last."""
    values: dict[str, Any] = {"task": {}}
    for field in dataclasses.fields(Config)[1:]:
        if field.name in DEFAULT_COMPONENTS:
            values[field.name] = _default_settings(field.name)
        elif callable(group := field.default_factory):
            values[field.name] = dataclasses.asdict(group())
        else:
            values[field.name] = field.default
    for layer in layers:
        flat = flatten(as_dict(layer))
        for kind in DEFAULT_COMPONENTS:
            if f"{kind}.name" in flat and isinstance(values[kind], dict):
                values[kind] = _carried_over(kind, values[kind], flat[f"{kind}.name"])
        for path, value in flat.items():
            _assign(values, path, value)
            for other in () if is_none(value) else _ALTERNATIVES.get(path, ()):
                if is_none(flat.get(other)):
                    _assign(values, other, None)
    return _editable(values)


def _default_settings(kind: str) -> dict[str, Any]:
    return components.settings_of(components.find(kind, DEFAULT_COMPONENTS[kind])())


def _editable(values: dict[str, Any]) -> Editable:
    groups = {name: _editable(x) if isinstance(x, dict) else x for name, x in values.items()}
    # Types are checked once, when the config is used, with better messages than ConfigDict's.
    return Editable(groups, type_safe=False)


def check(config: ConfigDict) -> Config:
    values = config.to_dict()
    for kind in "task", *DEFAULT_COMPONENTS:
        group = values[kind]
        if kind == "task" and (not isinstance(group, dict) or "name" not in group):
            known = ", ".join(components.registered(kind))
            raise InputError(f"task.name must be set ({known}), or pass --import=FILE.")
        if not isinstance(group, dict):
            raise InputError(f"{kind} is a group of settings; to choose one, set {kind}.name.")
        cls = components.find(kind, group.pop("name"))
        values[kind] = build(cls, _without_leftovers(cls, group), f"{kind}.")
    if isinstance(values["data"], dict):
        values["data"] |= _set_sizes(values["data"], values["task"])
    checked = build(Config, values)
    if not components.is_shipped(type(checked.task)):
        return checked
    return dataclasses.replace(checked, task=_first_equal(checked.task))


@functools.lru_cache(maxsize=16)
def _first_equal(task: Any) -> Any:
    """So that what a task has measured of its problems is kept. A user's may read other state."""
    return task


def _set_sizes(data: dict[str, Any], task: Any) -> dict[str, int]:
    """Those that `data.train_fraction` stands for, or that files leave open."""
    fraction = coerce(data["train_fraction"], float | None, "data.train_fraction")
    size, held_out, train_file, test_file = (
        not is_none(data[name]) for name in ("size", "held_out", "train_file", "test_file")
    )
    if fraction is not None and not (size or held_out or train_file or test_file):
        return task.split_sizes(fraction)
    if fraction is not None or not (train_file or (size and (held_out or test_file))):
        raise InputError(
            "Set data.train_fraction, or both data.size and data.held_out, or files in their "
            "place; and leave the rest None."
        )
    return {name: MAX_SET_SIZE for name in ("size", "held_out") if is_none(data[name])}


def as_dict(config: Any) -> dict[str, Any]:
    """A ConfigDict, a `Config` or a mapping, as a nested dict of its own."""
    if isinstance(config, ConfigDict):
        # References stay references, so that what is computed from a setting follows it.
        config = _with_references(copy.deepcopy(config))
    elif isinstance(config, Config):
        config = config.to_dict()
    elif not isinstance(config, Mapping):
        raise InputError(f"A config is a preset's name, a ConfigDict or a dict, not {config!r}.")
    return {
        key: components.settings_of(value) if _is_component(value) else value
        for key, value in config.items()
    }


def _with_references(config: ConfigDict) -> dict[str, Any]:
    """`to_dict` would cut a reference off from those that it is computed from."""
    return {
        key: _with_references(config[key]) if isinstance(config[key], ConfigDict) else value
        for key, value in config.items(preserve_field_references=True)
    }


def _is_component(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), Component)


def _carried_over(kind: str, group: dict[str, Any], name: Any) -> dict[str, Any]:
    """What stays of `group` when `name` takes over: the settings of their common base class."""
    if normalize_name(name) == normalize_name(group["name"]):
        return group
    try:
        old, new = (components.find(kind, one) for one in (group["name"], name))
    except InputError:
        # It may yet be imported. If not, `check` says so.
        return group
    shared = {field.name for field in set(dataclasses.fields(old)) & set(dataclasses.fields(new))}
    return {key: value for key, value in group.items() if key in shared}


def _without_leftovers(cls: Any, group: dict[str, Any]) -> dict[str, Any]:
    """`config.optimizer.name = "sgd"` leaves all of AdamW's settings behind. Only some of them
    were set on purpose, and are refused."""
    if cls.kind not in DEFAULT_COMPONENTS:
        return group
    usual = _default_settings(cls.kind)
    foreign = usual.keys() - {"name", *(field.name for field in dataclasses.fields(cls))}
    if not foreign <= group.keys():
        return group
    if changed := [f"{cls.kind}.{key}" for key in sorted(foreign) if group[key] != usual[key]]:
        warnings.warn(f"{cls.name} has no {', '.join(changed)}: left out.", stacklevel=2)
    return {key: value for key, value in group.items() if key not in foreign}


def _assign(values: dict[str, Any], path: str, value: Any) -> None:
    *groups, name = path.split(".")
    for group in groups:
        values = values.setdefault(group, {})
        if not isinstance(values, dict):
            raise InputError(f"Unknown setting {path!r}: {group} has no settings under it.")
    held = values.get(name)
    if isinstance(held, FieldReference) and not isinstance(value, FieldReference):
        # What is computed from it needs a number, where the command line gives text.
        kind = type(held.get())
        if isinstance(value, str) and kind in (int, float, bool):
            value = coerce(value, kind | None, path)
        held.set(value, type_safe=False)
    else:
        values[name] = value
