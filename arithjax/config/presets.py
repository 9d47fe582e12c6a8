"""Presets: config files with `get_config(options)`, found by path or by name."""

import ast
import dataclasses
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from arithjax.config.fields import flatten, normalize_name
from arithjax.config.schema import Config, TaskConfig
from arithjax.errors import InputError, unknown

_ALTERNATIVES = {"train.epochs": "train.steps", "train.steps": "train.epochs"}


def preset(
    spec: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    task: TaskConfig | type[TaskConfig] | None = None,
) -> ConfigDict:
    """An editable config.

    Args:
      spec: a preset's name or a config file's path, then its options: "c2:mdm,quick".
      overrides: values by dotted path, such as {"train.epochs": 10}.
      task: a task, or its class, to stand in place of the preset's.
    """
    path, options = split_spec(spec)
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise InputError(f"{path} does not define get_config(options).")
    values = as_dict(get_config(options) if options else get_config())
    if task is not None:
        values["task"] = _task_dict(task() if isinstance(task, type) else task)
    return make_config(values, overrides or {})


def split_spec(spec: str) -> tuple[Path, str]:
    """The file and the options that a spec names."""
    name, colon, options = spec.strip().rpartition(":")
    if not colon or "/" in options or "\\" in options:
        name, options = spec.strip(), ""
    path = Path(name.strip()).expanduser()
    if path.suffix == ".py" and path.is_file():
        return path, options
    shipped = _shipped()
    if path.parent not in (Path(), Path("configs")):
        raise InputError(f"There is no config file {path}. Presets: {', '.join(shipped)}.")
    if normalize_name(path.stem) not in shipped:
        raise unknown("preset", name, shipped)
    return shipped[normalize_name(path.stem)], options


def summaries() -> dict[str, str]:
    """Each shipped preset's name, and the first line of its docstring."""
    return {
        name: (ast.get_docstring(ast.parse(path.read_text("utf-8"))) or "").partition("\n")[0]
        for name, path in _shipped().items()
    }


def choose(options: str, variants: Iterable[str], scales: Iterable[str]) -> tuple[str, str]:
    """The variant and the scale that `options` names. The first of each is its default."""
    variants, scales = list(variants), list(scales)
    words = [normalize_name(word) for word in options.split(",") if word.strip()]
    for word in words:
        if word not in variants + scales:
            raise unknown("variant or scale", word, variants + scales)
    chosen = []
    for kind, allowed in ("variant", variants), ("scale", scales):
        named = [word for word in words if word in allowed] or allowed[:1]
        if len(named) > 1:
            raise InputError(f"Name one {kind}, not {' and '.join(named)}.")
        chosen += named
    return chosen[0], chosen[1]


def make_config(*layers: Any) -> ConfigDict:
    """The defaults with each layer (a config, or values by dotted path) laid over the last."""
    values: dict[str, Any] = {"task": {}}
    for field in dataclasses.fields(Config)[1:]:
        default: Any = field.default
        values[field.name] = default if field.name == "seeds" else dataclasses.asdict(default)
    for layer in layers:
        flat = flatten(as_dict(layer))
        for path, value in flat.items():
            _assign(values, path, value)
            if path in _ALTERNATIVES and value is not None and _ALTERNATIVES[path] not in flat:
                _assign(values, _ALTERNATIVES[path], None)
    # Types are checked once, when the config is used, with better messages than ConfigDict's.
    return ConfigDict(values, type_safe=False)


def as_dict(config: Any) -> dict[str, Any]:
    """A preset's spec, a ConfigDict, a `Config` or a mapping, as a nested dict."""
    if isinstance(config, str):
        config = preset(config)
    if not isinstance(config, ConfigDict | Config | Mapping):
        raise InputError(f"A config is a preset's name, a ConfigDict or a dict, not {config!r}.")
    values = dict(config) if isinstance(config, Mapping) else config.to_dict()
    if isinstance(values.get("task"), TaskConfig):
        values["task"] = _task_dict(values["task"])
    return values


def _task_dict(task: TaskConfig) -> dict[str, Any]:
    if not hasattr(task, "name"):
        raise InputError(f"The task {type(task).__name__} needs a `name`.")
    return {"name": task.name, **dataclasses.asdict(task)}


def _assign(values: dict[str, Any], path: str, value: Any) -> None:
    *groups, name = path.split(".")
    for group in groups:
        values = values.setdefault(group, {})
        if not isinstance(values, dict):
            raise InputError(f"Unknown setting {path!r}: {group} has no settings under it.")
    values[name] = value


def _shipped() -> dict[str, Path]:
    """The presets: the wheel carries configs/ inside the package, a checkout has it beside."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}
