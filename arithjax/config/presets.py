"""Presets: config files with `get_config(options)`, found by path or by name."""

import ast
import os
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from arithjax.config.components import Component, settings_of
from arithjax.config.fields import normalize_name
from arithjax.config.overlay import as_dict, check, overlay
from arithjax.config.schema import Config
from arithjax.errors import InputError, unknown

# A preset's name or a config file's path, then its options.
Spec = str | os.PathLike[str]


def preset(
    spec: Spec,
    overrides: Mapping[str, Any] | None = None,
    *,
    task: Component | type[Component] | None = None,
) -> ConfigDict:
    """An editable config.

    Args:
      spec: a preset's name or a config file's path, then its options: "c2:mdm,quick".
      overrides: values by dotted path, such as {"train.epochs": 10}.
      task: a task, or its class, to stand in place of the preset's.

    Returns:
      A ConfigDict for `train` or `sweep`, which check it.

    Example:
      >>> config = arithjax.preset("c2:mdm,tiny", {"model.activation": "gelu"})
      >>> config.seeds = (0, 1, 2)
      >>> config.model.d_model
      16
    """
    path, options = split_spec(spec)
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise InputError(f"{path} does not define get_config(options).")
    values = as_dict(_layer(get_config(options) if options else get_config()))
    if task is not None:
        values["task"] = settings_of(task() if isinstance(task, type) else task)
    return make_config(values, overrides or {})


def split_spec(spec: Spec) -> tuple[Path, str]:
    """The file and the options that a spec names."""
    spec = os.fspath(spec)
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
    """Reads the options of a config file's `get_config`.

    Args:
      options: words between commas, in any order.
      variants, scales: the allowed words. The first of each is its default.

    Returns:
      The variant and the scale.

    Example:
      >>> arithjax.config.choose("quick", ["ar", "mdm"], ["paper", "quick"])
      ('ar', 'quick')
    """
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
    """The defaults, with each layer laid over the last.

    Args:
      *layers: presets' names, configs, or dicts that are nested or have dotted paths as keys.

    Returns:
      An editable config. Where a layer names another model, objective or optimizer, only the
      settings that it shares with the one before stay.

    Example:
      >>> arithjax.config.make_config("c2:tiny", {"train.batch_size": 8}).train.batch_size
      8
    """
    return overlay(*map(_layer, layers))


def resolve(config: Any) -> Config:
    """Checks a preset's spec, a ConfigDict, a dict or a `Config`."""
    return check(make_config(config))


def _layer(config: Any) -> Any:
    return preset(config) if isinstance(config, str | os.PathLike) else config


def _shipped() -> dict[str, Path]:
    """The presets: the wheel carries configs/ inside the package, a checkout has it beside."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}
