"""Calls that a notebook repeats on one problem, beside TransformerLens with the same weights."""

import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from arithjax.benchmark.scripting import lens_name, medians, run_script
from arithjax.benchmark.workers import in_worker
from arithjax.config import Config
from arithjax.errors import ArithjaxError
from arithjax.export.hooked import lens_settings, state_dict
from arithjax.models.transformer import Transformer
from arithjax.run import Run, train

# Speed does not depend on the weights, so the run is as short as it can be.
SHORT_RUN = {"train.steps": 1, "eval.size": 8}
_CALLS = 10
_COLUMNS = ["later calls, median s", "later calls, slowest s", "first call s"]
_TOLERANCE = 1e-3


def ablated_predict(config: Config, rounds: int, *, peers: bool) -> pd.DataFrame:
    """Greedy decoding with the first layer's first head ablated."""
    return _compare("ablated_predict", config, rounds, _require_same_answers, peers=peers)


def activations(config: Config, rounds: int, *, peers: bool) -> pd.DataFrame:
    """Every activation of every seed. We decode the answer too, where the peer is given it."""
    return _compare("activations", config, rounds, _require_same_activations, peers=peers)


def _compare(
    job: str, config: Config, rounds: int, require_same: Callable[[Any, Any], None], *, peers: bool
) -> pd.DataFrame:
    """Each round is a new process with a cold cache. Imports and loading are left out."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_worker(_prepare, config, folder)
        for number in range(rounds):
            cache = folder / f"cache_{number}"
            ours = run_script("with_arithjax", cache, job, folder).result
            rows.append(("arithjax", *_summary(ours["seconds"])))
            if peers:
                theirs = run_script("with_lens", cache, job, folder).result
                rows.append((lens_name(), *_summary(theirs["seconds"])))
                require_same(ours["value"], theirs["value"])
    return medians(rows, _COLUMNS, lens_name() if peers else None)


def _summary(seconds: list[float]) -> tuple[float, float, float]:
    first, *later = seconds
    return statistics.median(later), max(later), first


def _require_same_answers(ours: list[str], theirs: list[str]) -> None:
    if ours != theirs:
        raise ArithjaxError("With a head ablated, our answers and TransformerLens's differ.")


def _require_same_activations(ours: Any, theirs: Any) -> None:
    gap = np.abs(np.subtract(ours, theirs)).max()
    if not gap < _TOLERANCE:
        raise ArithjaxError(f"Our activations and TransformerLens's differ by {gap:.2g}.")


def _prepare(config: Config, folder: Path) -> None:
    """Trains a run, and writes down one problem and each seed's weights for the scripts."""
    run = train(config, folder / "run", progress=False)
    layout = run.network.layout
    (problem,) = run.task.decode(run.held_out.take(slice(1)))
    text = run.task.problem_text(problem)
    job = {
        "settings": lens_settings(run.config),
        "calls": _CALLS,
        "problem": text,
        "decoded_sequences": _decoded_sequences(run, text).tolist(),
        "answer_start": layout.first_prediction + 1,
        "answer_length": layout.spec.answer_length,
        "answer_alphabet": layout.spec.answer_alphabet,
        "token_names": layout.spec.vocabulary.names,
    }
    (folder / "job.json").write_text(json.dumps(job))
    write_weights(run, folder)


def _decoded_sequences(run: Run, text: str) -> np.ndarray:
    """The model's input (seed, position), with each seed's own answer in it."""
    answers = run.decode(text).answer[:, 0]
    prompts = np.repeat(run.encode(text).prompt, len(answers), axis=0)
    return np.array(run.network.layout.tokens(*jax.device_put((prompts, answers))))


def write_weights(run: Run, folder: Path) -> None:
    """Writes a file for each seed, with its weights under TransformerLens's names."""
    model = run.config.model
    assert isinstance(model, Transformer)
    params = run.params()
    for index in range(len(run.seeds)):
        own = jax.tree.map(lambda x, index=index: x[index], params)
        np.savez(folder / f"{index}.npz", **state_dict(model, own))
