"""One seed's weights for other tools: safetensors, and a TransformerLens model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from arithjax.config.schema import Config
from arithjax.errors import InputError, StorageError
from arithjax.inference import objective_for
from arithjax.models.layers import NORM_EPS, position_table
from arithjax.run import PathLike, Run
from arithjax.storage import files
from arithjax.training import paths


def to_safetensors(
    run: Run, output: PathLike | None = None, *, seed: int | None = None, step: int | None = None
) -> Path:
    """Writes model.safetensors and config.json to the folder `output`, and gives that folder.

    Tensors are named by their dotted paths; a kernel is (inputs, outputs).
    """
    seed, step = run.seeds[run.index_of(seed)], run.checkpoint(step)
    folder = files.absolute(output or run.path / "export" / f"seed_{seed}_step_{step}")
    vocabulary = run.task.format.vocabulary.names[: objective_for(run.config).vocab_size]
    described = {
        "seed": seed,
        "step": step,
        "vocabulary": vocabulary,
        "config": run.config.to_dict(),
    }
    text = json.dumps(described, indent=2) + "\n"
    contents = {
        folder / "model.safetensors": safetensors.numpy.save(
            _weights(run, seed, step), {"arithjax": text}
        ),
        folder / "config.json": text.encode(),
    }
    for path, content in contents.items():
        with files.writing(path):
            if path.exists() and path.read_bytes() != content:
                raise StorageError(
                    f"{path} exists and holds something else. Choose another output."
                )
    for path, content in contents.items():
        files.write_file(path, content)
    return folder


def to_hooked_transformer(run: Run, seed: int | None = None, step: int | None = None) -> Any:
    """One seed as a `transformer_lens.HookedTransformer`. `run.tokens` gives its input."""
    model = run.config.model
    if model.architecture != "single_stack" or model.norm != "pre":
        raise InputError(
            "TransformerLens needs model.architecture=single_stack and model.norm=pre."
        )
    weights, length = _weights(run, seed, step), objective_for(run.config).length
    hooked = hooked_transformer(run.config)
    import torch

    heads, width = model.n_heads, model.d_model
    state = {
        "embed.W_E": weights["embed.token"],
        "pos_embed.W_pos": position_table(paths.tree(weights)["embed"], length),
        "ln_final.w": weights["final_norm.scale"],
        "ln_final.b": weights["final_norm.bias"],
        "unembed.W_U": weights["unembed.kernel"],
        "unembed.b_U": weights["unembed.bias"],
    }
    for index in range(model.n_layers):
        layer = paths.leaves(paths.tree(weights)[f"layer_{index}"])
        block = {
            "attn.W_O": layer["attention.output.kernel"].reshape(heads, -1, width),
            "attn.b_O": layer["attention.output.bias"],
        }
        for theirs, ours in zip("QKV", ("query", "key", "value"), strict=True):
            kernel = layer[f"attention.{ours}.kernel"].reshape(width, heads, -1)
            block[f"attn.W_{theirs}"] = kernel.swapaxes(0, 1)
            block[f"attn.b_{theirs}"] = layer[f"attention.{ours}.bias"].reshape(heads, -1)
        for theirs, ours in ("ln1", "attention_norm"), ("ln2", "mlp_norm"):
            block |= {f"{theirs}.w": layer[f"{ours}.scale"], f"{theirs}.b": layer[f"{ours}.bias"]}
        for theirs, ours in ("in", "mlp.hidden"), ("out", "mlp.output"):
            block[f"mlp.W_{theirs}"] = layer[f"{ours}.kernel"]
            block[f"mlp.b_{theirs}"] = layer[f"{ours}.bias"]
        state |= {f"blocks.{index}.{name}": value for name, value in block.items()}
    tensors = {name: torch.tensor(np.array(value)) for name, value in state.items()}
    hooked.load_state_dict(dict(hooked.named_buffers()) | tensors)
    return hooked.eval()


def hooked_transformer(config: Config, device: str = "cpu") -> Any:
    """An untrained TransformerLens model of the config's shape."""
    try:
        from transformer_lens import HookedTransformer, HookedTransformerConfig
    except ImportError as error:
        raise InputError("This needs TransformerLens 3: pip install 'arithjax[peers]'") from error
    model, objective = config.model, objective_for(config)
    settings = HookedTransformerConfig(
        n_layers=model.n_layers,
        d_model=model.d_model,
        n_heads=model.n_heads,
        d_head=model.d_model // model.n_heads,
        d_mlp=model.d_mlp,
        d_vocab=objective.vocab_size,
        n_ctx=objective.length,
        act_fn="relu",
        normalization_type="LN",
        eps=NORM_EPS,
        attention_dir="causal" if config.objective.name == "ar" else "bidirectional",
        device=device,
    )
    return HookedTransformer(settings)


def _weights(run: Run, seed: int | None, step: int | None) -> dict[str, np.ndarray]:
    index = run.index_of(seed)
    return {path: leaf[index] for path, leaf in paths.leaves(run.params(step)).items()}
