"""The one registry of components: tasks, models, objectives, analyses and all other kinds."""

import collections
import dataclasses
import importlib
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, ClassVar, dataclass_transform

import yaml

from arithjax import catalogue
from arithjax.config.fields import normalize_name
from arithjax.errors import InputError, unknown

# Importing these defines the components that arithjax ships.
_SHIPPED_IN = {
    "task": "arithjax.tasks",
    "model": "arithjax.models.transformer",
    "objective": "arithjax.objectives",
    "decoder": "arithjax.decoders",
    "optimizer": "arithjax.optimizers",
    "metric": "arithjax.metrics",
    "study": "arithjax.papers",
}
_REGISTRY: dict[str, dict[str, Any]] = collections.defaultdict(dict)


@dataclass_transform(frozen_default=True)
class Component:
    """A frozen dataclass that registers under its `name`. Its annotated fields are settings."""

    kind: ClassVar[str]
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls).get("__annotations__", {}):
            # Annotated, `name` would otherwise become a setting.
            cls.__annotations__["name"] = ClassVar[str]
        dataclasses.dataclass(frozen=True)(cls)
        for field in vars(cls).get("__annotations__", ()):
            inherited = getattr(super(cls, cls), field, None)
            is_used = inspect.isroutine(inherited) or isinstance(inherited, property)
            if is_used or (field == "kind" and inherited):
                raise InputError(f"{cls.__name__}.{field} is a name that arithjax uses: rename it.")
        if "name" in vars(cls):
            _register(cls)


class _Name(str):
    """A user's component's name in a config, which still means that class once another has taken
    the name."""

    component: type[Component]


yaml.add_representer(_Name, lambda dumper, name: dumper.represent_str(str(name)))


def is_shipped(code: type | Callable[..., Any]) -> bool:
    return code.__module__.startswith("arithjax.")


def registered(kind: str) -> Mapping[str, Any]:
    """Every component of a kind that has been imported, by name."""
    for name in catalogue.analyses() if kind == "analysis" else [""]:
        _import_shipped(kind, name)
    return _REGISTRY[kind]


def lookup(kind: str, name: object) -> Any:
    """The component of that name, or None."""
    _import_shipped(kind, normalize_name(name))
    return _REGISTRY[kind].get(normalize_name(name))


def find(kind: str, name: object) -> Any:
    if isinstance(name, _Name):
        return name.component
    if (found := lookup(kind, name)) is None:
        setting = kind if kind in ("analysis", "decoder", "metric", "study") else f"{kind}.name"
        raise InputError(
            f"{unknown(setting, name, registered(kind))} If it is your own {kind}, import the "
            "file that defines it first, or pass --import=FILE."
        )
    return found


def name_of(cls: type[Component]) -> str:
    if "name" not in vars(cls):
        raise InputError(
            f"The {cls.kind} {cls.__name__} needs a `name` of its own, under which its runs "
            "are stored."
        )
    if is_shipped(cls):
        return cls.name
    name = _Name(cls.name)
    name.component = cls
    return name


def settings_of(component: Any) -> dict[str, Any]:
    """A component as a config's group: its name, and if it is an instance its fields."""
    if isinstance(component, type):
        return {"name": name_of(component)}
    return {"name": name_of(type(component)), **dataclasses.asdict(component)}


def chosen_settings(component: Any) -> dict[str, Any]:
    """Its fields, less the implied ones that have their defaults: adding one changes nothing."""
    values = {field: getattr(component, field.name) for field in dataclasses.fields(component)}
    return {
        field.name: value
        for field, value in values.items()
        if not (field.metadata.get("implied") and value == field.default)
    }


def import_file(file: str | os.PathLike[str]) -> list[Any]:
    """Runs a user's Python file, and gives the components that it defines."""
    path, before = Path(file).expanduser(), _everything()
    if not path.is_file():
        raise InputError(f"There is no file {path} to import.")
    name = f"_arithjax_import_{path.stem}"
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    # Dataclasses look their module up by name to read their annotations.
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    defined = [cls for cls in _everything() if cls not in before and not is_shipped(cls)]
    if not defined:
        raise InputError(
            f"{path} defines no component: subclass arithjax.Task, SequenceTask, Mixture, Model, "
            "Objective, Decoder, Optimizer, Metric, Analysis or Study, and give it a `name`."
        )
    return defined


def _import_shipped(kind: str, name: str) -> None:
    """Analyses are imported one by one, since some of their libraries take a second."""
    if kind != "analysis":
        importlib.import_module(_SHIPPED_IN[kind])
    elif name in catalogue.analyses():
        importlib.import_module(catalogue.analyses()[name].module)


def _everything() -> list[type[Component]]:
    return [cls for of_kind in _REGISTRY.values() for cls in of_kind.values()]


def _register(cls: type[Component]) -> None:
    key = normalize_name(cls.name)
    holder = _REGISTRY[cls.kind].get(key) if is_shipped(cls) else lookup(cls.kind, key)
    if holder and is_shipped(holder):
        raise InputError(f"The {cls.kind} name {cls.name!r} belongs to one that arithjax ships.")
    # The same class again is a notebook's cell, or a file, that was run twice.
    if holder and holder.__qualname__ != cls.__qualname__:
        warnings.warn(
            f"The {cls.kind} name {cls.name!r} now means {cls.__name__}, and no longer "
            f"{holder.__name__}. To keep both, give each a name of its own.",
            stacklevel=3,
        )
    _REGISTRY[cls.kind][key] = cls
