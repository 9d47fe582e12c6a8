"""Readable directory names that tell different configs apart."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arithjax.config.evaluation import USUAL_EVERY, USUAL_SIZE
from arithjax.config.fields import flatten, normalize_name
from arithjax.config.presets import Spec, preset, split_spec
from arithjax.config.schema import Config
from arithjax.config.stored import FILE_SETTINGS, LENGTH_SETTINGS, identity, stored

RUNS = Path("runs")

_LONGEST = 80


def default_workdir(config: Config, spec: Spec | None) -> Path:
    """runs/c2-mdm-quick, followed by the settings in which `config` differs from that preset."""
    if spec is None:
        files = {k: v for k, v in flatten(stored(config)).items() if k in FILE_SETTINGS}
        # An amount of evaluation that is left open names the same directory as the usual one.
        amount = {
            "eval.every": config.eval.every or USUAL_EVERY,
            "eval.size": config.eval.size or USUAL_SIZE,
        }
        fingerprint = _fingerprint(identity(config) | files | amount)
        return RUNS / f"{slug(config.task.name)}-{slug(config.objective.name)}-{fingerprint}"
    path, options = split_spec(spec)
    words = [path.stem, *(normalize_name(word) for word in options.split(",") if word.strip())]
    defaults = {
        f"{kind}.{field.name}": field.default
        for kind in ("task", "model", "objective", "optimizer")
        for field in dataclasses.fields(getattr(config, kind))
    }
    usual = defaults | flatten(preset(spec).to_dict())
    settings = flatten(config.to_dict()).items()
    changed = {k: v for k, v in settings if usual.get(k) != v and k not in LENGTH_SETTINGS}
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
