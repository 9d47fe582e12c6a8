"""python -m arithjax.benchmark.scripts.with_arithjax JOB ARGUMENT..."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arithjax
from arithjax.benchmark.scripts.timing import repeated


def first_result(spec: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = arithjax.train(spec, folder, progress=False)
        return {"rows": len(arithjax.analyze(run, "patching"))}


def patching(workdir: str) -> dict[str, Any]:
    analyze, run, seconds = arithjax.analyze, arithjax.load(workdir), []
    for _ in range(2):
        began = time.perf_counter()
        table = analyze(run, "patching", heads="own")
        seconds.append(time.perf_counter() - began)
    values = table.set_index(["metric", "seed"])["value"]
    span = values["clean_logit_difference"] - values["corrupted_logit_difference"]
    effects = values["effect"]
    return {"seconds": seconds, "gains": (effects * span[effects.index].to_numpy()).tolist()}


def calls(spec: str) -> dict[str, float]:
    """The CPU seconds of what a newcomer tries first, one call after another."""
    seconds: dict[str, float] = {}

    def timed(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        began = time.process_time()
        result = function(*arguments, **options)
        seconds[name] = time.process_time() - began
        return result

    train, deeper = arithjax.train, arithjax.preset(spec, {"model.n_layers": 2})
    if deeper.model.architecture == "single_stack":
        deeper.objective.name = "mdm"
    with tempfile.TemporaryDirectory() as folder:
        run = timed("train", train, spec, f"{folder}/first", progress=False)
        problem = (5, 7)[: len(run.task.operands())]
        timed("predict", run.predict, [problem])
        timed("activations", run.activations, [problem])
        head = next(name for name in run.activation_names if name.endswith("head_output"))
        timed("predict, ablated", run.predict, [problem], edits=arithjax.edits.ablate_head(0, head))
        timed("accuracy", lambda: arithjax.analyze(run, "accuracy"))
        timed("patching", arithjax.analyze, run, "patching")
        run = timed("train, two layers", train, deeper, f"{folder}/second", progress=False)
        timed("accuracy, two layers", arithjax.analyze, run, "accuracy")
    return seconds | {"all": sum(seconds.values())}


def long_start(settings: str, spec: str) -> dict[str, Any]:
    """Trains a `LongTask`. `settings` is the preset's overrides, as JSON."""
    from arithjax.benchmark.long_task import LongTask
    from arithjax.benchmark.workers import peak_bytes

    # A class of this script's is a user's, and so gets none of a shipped task's caches.
    class OwnTask(LongTask):
        name = "own_task"

    overrides = json.loads(settings)
    overrides["task"]["name"] = OwnTask.name
    with tempfile.TemporaryDirectory() as folder:
        arithjax.train(arithjax.preset(spec, overrides), folder, progress=False)
    return {"peak_bytes": peak_bytes()}


def ablated_predict(folder: str) -> dict[str, Any]:
    # The run's task is defined there.
    import arithjax.benchmark.long_task

    run, job = _opened(folder)
    ablate_head = arithjax.edits.ablate_head

    def predict() -> Any:
        return run.predict(job["problem"], edits=ablate_head(0, "layer_0.head_output"))

    seconds, answers = repeated(predict, job["calls"])
    return {"seconds": seconds, "value": answers[:, 0].tolist()}


def activations(folder: str) -> dict[str, Any]:
    run, job = _opened(folder)
    seconds, found = repeated(lambda: run.activations(job["problem"]), job["calls"])
    return {"seconds": seconds, "value": found["layer_0.post_mlp"][:, 0].tolist()}


def _opened(folder: str) -> tuple[Any, dict[str, Any]]:
    """The run and the job that `repeats` has prepared in `folder`."""
    return arithjax.load(Path(folder, "run")), json.loads(Path(folder, "job.json").read_text())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
