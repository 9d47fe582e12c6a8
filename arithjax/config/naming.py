"""Readable directory names that tell different configs apart."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arithjax.config.fields import flatten, normalize_name
from arithjax.config.presets import make_config, preset, split_spec
from arithjax.config.schema import Config

RUNS = Path("runs")
# A run can be extended, so its length is no part of its name.
LENGTH_SETTINGS = ("train.epochs", "train.steps")

_LONGEST = 80


def default_workdir(config: Config, spec: str | None) -> Path:
    """runs/c2-mdm-quick, followed by the settings in which `config` differs from that preset."""
    settings = {k: v for k, v in flatten(config.to_dict()).items() if k not in LENGTH_SETTINGS}
    if spec is None:
        return RUNS / f"{slug(config.task.name)}-{config.objective.name}-{_fingerprint(settings)}"
    path, options = split_spec(spec)
    words = [path.stem, *(normalize_name(word) for word in options.split(",") if word.strip())]
    task_defaults = {
        f"task.{field.name}": field.default for field in dataclasses.fields(config.task)
    }
    usual = task_defaults | flatten(make_config(preset(spec)).to_dict())
    changed = {k: v for k, v in settings.items() if usual.get(k) != v}
    return RUNS / "-".join([*map(slug, words), *([settings_name(changed)] if changed else [])])


def settings_name(settings: Mapping[str, Any]) -> str:
    """Such as "learning_rate=0.001,d_model=64", with a fingerprint where that loses anything."""
    short = [path.rpartition(".")[2] for path in settings]
    names = short if len(set(short)) == len(short) else list(settings)
    values = ["+".join(map(str, v)) if isinstance(v, tuple) else v for v in settings.values()]
    text = ",".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
    if slug(text) == text and len(text) <= _LONGEST:
        return text
    return f"{slug(text)[:_LONGEST]}-{_fingerprint(settings)}"


def slug(text: str) -> str:
    return re.sub(r"[^\w.,=+-]+", "_", text)


def _fingerprint(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
