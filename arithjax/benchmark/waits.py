"""What users wait for, imports and compiling included, beside a peer."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from arithjax.analysis.pairs import contrast_pairs
from arithjax.benchmark.repeats import write_weights
from arithjax.benchmark.scripting import lens_name, medians, run_script
from arithjax.benchmark.workers import in_worker
from arithjax.benchmark.workloads import SHAPES
from arithjax.config import preset
from arithjax.errors import ArithjaxError
from arithjax.export.hooked import lens_settings
from arithjax.run import train
from arithjax.toolkit.samples import Samples

_TINY = "c2:ar,tiny"
_TORCH = "plain PyTorch, steps alone"
_CALLS = (_TINY, "collatz:tiny", "grokking:tiny")
_PATCHED_SEEDS, _PAIRS = 30, 100
# Long enough for the contrast to move the logits, so that the two sweeps can be compared.
_PATCHED_STEPS = 500
# In logits, since an effect magnifies rounding where a seed barely tells a pair apart.
_TOLERANCE = 1e-3


def first_result(rounds: int, *, peers: bool) -> pd.DataFrame:
    """A new process trains two tiny models, and patches each head at each position."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_worker(_prepare, _TINY, {}, folder)
        for number in range(rounds):
            cache = folder / f"cache_{number}"
            for label in "arithjax, cold cache", "arithjax, warm cache":
                rows.append((label, *run_script("with_arithjax", cache, "first_result", _TINY)[:2]))
            if peers:
                rows.append(
                    (lens_name(), *run_script("with_lens", cache, "first_result", folder)[:2])
                )
    return medians(rows, ["seconds", "CPU seconds"], lens_name() if peers else None)


def patching(rounds: int, seeds: int | None, scale: str | None, *, peers: bool) -> pd.DataFrame:
    """The same sweep over an ensemble, twice in one process. Imports are left out."""
    overrides = {"seeds": range(seeds or _PATCHED_SEEDS), "train.steps": _PATCHED_STEPS}
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_worker(_prepare, f"c2:ar,{scale or 'quick'}", overrides, folder)
        for number in range(rounds):
            cache = folder / f"cache_{number}"
            ours = run_script("with_arithjax", cache, "patching", folder / "run").result
            rows.append(("arithjax, cold cache", *ours["seconds"]))
            if not peers:
                continue
            theirs = run_script("with_lens", cache, "patching", folder).result
            rows.append((lens_name(), *theirs["seconds"]))
            gap = np.abs(np.subtract(ours["gains"], theirs["gains"])).max()
            if not gap < _TOLERANCE:
                raise ArithjaxError(f"Our patches and TransformerLens's differ by {gap:.2g}.")
    return medians(rows, ["seconds at first", "seconds again"], lens_name() if peers else None)


def calls(rounds: int) -> pd.DataFrame:
    """Each call's median CPU seconds, from a cold cache."""

    def once(spec: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as cache:
            return run_script("with_arithjax", Path(cache), "calls", spec).result

    by_spec = {spec: pd.DataFrame(once(spec) for _ in range(rounds)).median() for spec in _CALLS}
    return pd.DataFrame(by_spec).rename_axis("CPU seconds").reset_index()


def long_start(rounds: int, seeds: int | None, scale: str | None, *, peers: bool) -> pd.DataFrame:
    """A new process with a cold cache trains two steps of MDM at shape L, with default settings."""
    workload = SHAPES["l"].workload("mdm", 2)
    scale = scale or workload.cpu_scale
    spec = f"{workload.preset},{scale}"
    own = {"seeds": list(range(seeds) if seeds else preset(spec).seeds), "train.steps": 2}
    settings = json.dumps(workload.overrides_at(scale) | own)

    def once(script: str, *arguments: str) -> tuple[float, float, float]:
        with tempfile.TemporaryDirectory() as cache:
            done = run_script(script, Path(cache), "long_start", settings, *arguments)
        return done.seconds, done.cpu_seconds, done.result["peak_bytes"] / 1e9

    rows = []
    for _ in range(rounds):
        rows.append(("arithjax, cold cache", *once("with_arithjax", spec)))
        if peers:
            rows.append((_TORCH, *once("with_torch")))
    return medians(rows, ["seconds", "CPU seconds", "peak GB"], _TORCH if peers else None)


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
    write_weights(run, folder)
