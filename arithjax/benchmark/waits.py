"""What users wait for, imports and compiling included, beside TransformerLens."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from arithjax import lens
from arithjax.analysis.pairs import contrast_pairs
from arithjax.benchmark.workers import in_worker
from arithjax.config import preset
from arithjax.errors import ArithjaxError
from arithjax.export.hooked import lens_settings, state_dict
from arithjax.models.transformer import Transformer
from arithjax.run import train
from arithjax.toolkit.samples import Samples

_TINY = "c2:ar,tiny"
_CALLS = (_TINY, "collatz:tiny", "grokking:tiny")
_PATCHED_SEEDS, _PAIRS = 30, 100
# Long enough for the contrast to move the logits, so that the two sweeps can be compared.
_PATCHED_STEPS = 500
# In logits, since an effect magnifies rounding where a seed barely tells a pair apart.
_TOLERANCE = 1e-3


class Process(NamedTuple):
    seconds: float
    cpu_seconds: float
    result: dict[str, Any]


def first_result(rounds: int, *, peers: bool) -> pd.DataFrame:
    """A new process trains two tiny models, and patches each head at each position."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_worker(_prepare, _TINY, {}, folder)
        for number in range(rounds):
            cache = folder / f"cache_{number}"
            for label in "arithjax, cold cache", "arithjax, warm cache":
                rows.append((label, *_run("with_arithjax", cache, "first_result", _TINY)[:2]))
            if peers:
                rows.append((_peer(), *_run("with_lens", cache, "first_result", folder)[:2]))
    return _medians(rows, ["seconds", "CPU seconds"], peers=peers)


def patching(rounds: int, seeds: int | None, scale: str | None, *, peers: bool) -> pd.DataFrame:
    """The same sweep over an ensemble, twice in one process. Imports are left out."""
    overrides = {"seeds": range(seeds or _PATCHED_SEEDS), "train.steps": _PATCHED_STEPS}
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_worker(_prepare, f"c2:ar,{scale or 'quick'}", overrides, folder)
        for number in range(rounds):
            cache = folder / f"cache_{number}"
            ours = _run("with_arithjax", cache, "patching", folder / "run").result
            rows.append(("arithjax, cold cache", *ours["seconds"]))
            if not peers:
                continue
            theirs = _run("with_lens", cache, "patching", folder).result
            rows.append((_peer(), *theirs["seconds"]))
            gap = np.abs(np.subtract(ours["gains"], theirs["gains"])).max()
            if not gap < _TOLERANCE:
                raise ArithjaxError(f"Our patches and TransformerLens's differ by {gap:.2g}.")
    return _medians(rows, ["seconds at first", "seconds again"], peers=peers)


def calls(rounds: int) -> pd.DataFrame:
    """Each call's median CPU seconds, from a cold cache."""

    def once(spec: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as cache:
            return _run("with_arithjax", Path(cache), "calls", spec).result

    medians = {spec: pd.DataFrame(once(spec) for _ in range(rounds)).median() for spec in _CALLS}
    return pd.DataFrame(medians).rename_axis("CPU seconds").reset_index()


def _peer() -> str:
    return f"TransformerLens {lens.version()}"


def _medians(rows: list[Any], columns: list[str], *, peers: bool) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["contender", *columns])
    table = table.groupby("contender", sort=False).median()
    if peers:
        table["times as fast as the peer"] = table[columns[0]].loc[_peer()] / table[columns[0]]
    return table.reset_index()


def _run(script: str, cache: Path, *arguments: object) -> Process:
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


def _prepare(spec: str, overrides: dict[str, Any], folder: Path) -> None:
    """Trains a run, and writes down for the peer its settings, tokens, pairs and weights."""
    run = train(preset(spec, overrides), folder / "run", progress=False)
    config, samples, layout = run.config, Samples(run, size=_PAIRS), run.network.layout
    clean, corrupted = pairs = contrast_pairs(samples, None)[:2]
    job = {
        "settings": lens_settings(config),
        "learning_rate": config.optimizer.learning_rate,
        "steps": config.total_steps,
        "batch_size": config.batch_size,
        "first_prediction": layout.first_prediction,
        "training_sets": run.tokens(run.training_set).tolist(),
        "clean": run.tokens(clean).tolist(),
        "corrupted": run.tokens(corrupted).tolist(),
        "position": int(run.position(clean, **samples.place.keyword)[0]),
        "tokens": np.stack([samples.answer_tokens(x) for x in pairs], axis=1).tolist(),
    }
    (folder / "job.json").write_text(json.dumps(job))
    assert isinstance(config.model, Transformer)
    params = run.params()
    for index in range(len(run.seeds)):
        own = jax.tree.map(lambda x, index=index: x[index], params)
        np.savez(folder / f"{index}.npz", **state_dict(config.model, own))
