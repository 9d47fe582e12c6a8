"""Runs one of `scripts` in a new process, and sets the contenders' times side by side."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from arithjax import lens
from arithjax.errors import ArithjaxError


class Process(NamedTuple):
    """A script's times from start to finish, and the JSON that it printed last."""

    seconds: float
    cpu_seconds: float
    result: dict[str, Any]


def run_script(script: str, cache: Path, *arguments: object) -> Process:
    """Runs `script`, which keeps its compiled programs in `cache`."""
    env = os.environ | {"XDG_CACHE_HOME": str(cache)}
    # Neither side should find programs elsewhere, or compile its Python again and again.
    for name in "JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE":
        env.pop(name, None)
    command = sys.executable, "-m", f"{__package__}.scripts.{script}", *map(str, arguments)
    began, before = time.perf_counter(), os.times()
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    seconds, after = time.perf_counter() - began, os.times()
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise ArithjaxError(f"{arguments[0]} {script.replace('_', ' ')} failed: {cause}")
    cpu = after.children_user + after.children_system
    cpu -= before.children_user + before.children_system
    return Process(seconds, cpu, json.loads(done.stdout.splitlines()[-1]))


def lens_name() -> str:
    return f"TransformerLens {lens.version()}"


def medians(rows: list[Any], columns: list[str], peer: str | None) -> pd.DataFrame:
    """Each contender's medians over its rows. The ratio to `peer` is of the first column."""
    table = pd.DataFrame(rows, columns=["contender", *columns])
    table = table.groupby("contender", sort=False).median()
    if peer:
        table["times as fast as the peer"] = table[columns[0]].loc[peer] / table[columns[0]]
    return table.reset_index()
