"""python -m arithjax.benchmark.scripts.with_lens JOB FOLDER

The same work in TransformerLens, a seed at a time. FOLDER has what `waits` or `repeats` prepared.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformer_lens.patching import get_act_patch_attn_head_out_by_pos

from arithjax import lens
from arithjax.benchmark.scripts import cached_lens
from arithjax.benchmark.scripts.timing import repeated


def first_result(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """It is given its tokens, and neither evaluates nor saves."""
    gains, first = [], job["first_prediction"]
    for tokens in torch.tensor(job["training_sets"]):
        model = lens.build(job["settings"])
        optimizer = torch.optim.AdamW(model.parameters(), job["learning_rate"])
        for _ in range(job["steps"]):
            batch = tokens[torch.randint(len(tokens), (job["batch_size"],))]
            logits = model(batch[:, :-1])[:, first:]
            optimizer.zero_grad()
            functional.cross_entropy(
                logits.flatten(0, 1), batch[:, first + 1 :].flatten()
            ).backward()
            optimizer.step()
        gains += _gains(model, job)
    return {"rows": len(gains)}


def patching(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    model, seconds = lens.build(job["settings"]), []
    states = _states(folder, len(job["training_sets"]))
    for _ in range(2):
        began, gains = time.perf_counter(), []
        for state in states:
            lens.load(model, state)
            gains += _gains(model, job)
        seconds.append(time.perf_counter() - began)
    return {"seconds": seconds, "gains": gains}


def ablated_predict(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Greedy generation with a cache of keys and values, under a hook that zeroes one head."""
    sequences = torch.tensor(job["decoded_sequences"])
    prompt = sequences[:1, : job["answer_start"]]
    models = []
    for state in _states(folder, len(sequences)):
        # Our decoder never emits a token that no answer can hold.
        allowed = np.isin(np.arange(len(state["unembed.b_U"])), job["answer_alphabet"])
        state["unembed.b_U"][~allowed] = -np.inf
        models.append(cached_lens.build(job["settings"], state))

    def ablate(mixed: torch.Tensor, hook: Any) -> torch.Tensor:
        mixed[:, :, 0] = 0
        return mixed

    def answer_of(model: Any) -> str:
        with torch.inference_mode(), model.hooks([("blocks.0.attn.hook_z", ablate)]):
            answer = cached_lens.generate(model, prompt, job["answer_length"])
        return " ".join(job["token_names"][token] for token in answer)

    seconds, answers = repeated(lambda: list(map(answer_of, models)), job["calls"])
    return {"seconds": seconds, "value": answers}


def activations(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Each seed has a model of its own, so that no call waits for weights to be loaded."""
    sequences = torch.tensor(job["decoded_sequences"])
    models = []
    for state in _states(folder, len(sequences)):
        models.append(lens.build(job["settings"]).eval())
        lens.load(models[-1], state)

    def caches() -> list[Any]:
        pairs = zip(models, sequences, strict=True)
        with torch.inference_mode():
            return [model.run_with_cache(tokens[None])[1] for model, tokens in pairs]

    seconds, found = repeated(caches, job["calls"])
    streams = [cache["blocks.0.hook_resid_post"][0].tolist() for cache in found]
    return {"seconds": seconds, "value": streams}


def _states(folder: Path, seeds: int) -> list[lens.State]:
    return [dict(np.load(folder / f"{seed}.npz")) for seed in range(seeds)]


def _gains(model: Any, job: dict[str, Any]) -> list[float]:
    """What each patch adds to the logit difference, by head and then position."""
    clean, corrupted, tokens = (torch.tensor(job[x]) for x in ("clean", "corrupted", "tokens"))

    def difference(logits: torch.Tensor) -> torch.Tensor:
        right, wrong = logits[:, job["position"]].gather(1, tokens).T
        return (right - wrong).mean()

    model.eval()
    with torch.no_grad():
        (_, cache), low = model.run_with_cache(clean), difference(model(corrupted))
        gains = get_act_patch_attn_head_out_by_pos(
            model, corrupted, cache, lambda x: difference(x) - low
        )
    return gains[0].T.ravel().tolist()


if __name__ == "__main__":
    given = Path(sys.argv[2])
    print(json.dumps(globals()[sys.argv[1]](json.loads((given / "job.json").read_text()), given)))
