"""One seed's weights by dotted path, and as a safetensors file."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from arithjax.ensemble import trees
from arithjax.run import PathLike, Run
from arithjax.storage import files


def seed_weights(run: Run, seed: int | None, step: int | None) -> dict[str, np.ndarray]:
    index = run.index_of(seed)
    return {path: leaf[index] for path, leaf in trees.leaves(run.params(step)).items()}


def to_safetensors(
    run: Run, output: PathLike | None = None, *, seed: int | None = None, step: int | None = None
) -> Path:
    """Writes one seed's weights as model.safetensors, with config.json beside it.

    Tensors are named by their dotted paths; a kernel is (inputs, outputs).

    Args:
      run: the run.
      output: the folder. By default one under the run's export/.
      seed, step: by default the first seed, and the last checkpoint.

    Returns:
      The folder.

    Example:
      >>> sorted(path.name for path in arithjax.to_safetensors(run, "exported").iterdir())
      ['config.json', 'model.safetensors']
    """
    seed, step = run.seeds[run.index_of(seed)], run.checkpoint(step)
    if not output:
        run.require_stored("default folder for an export")
    folder = files.absolute(output or run.path / "export" / f"seed_{seed}_step_{step}")
    vocabulary = run.task.token_spec.vocabulary.names[: run.network.layout.vocab_size]
    described = {
        "seed": seed,
        "step": step if run.is_stored else None,
        "vocabulary": vocabulary,
        "config": run.config.to_dict(),
    }
    text = json.dumps(described, indent=2) + "\n"
    contents = {
        folder / "model.safetensors": safetensors.numpy.save(
            seed_weights(run, seed, step), {"arithjax": text}
        ),
        folder / "config.json": text.encode(),
    }
    files.write_new(contents)
    return folder
