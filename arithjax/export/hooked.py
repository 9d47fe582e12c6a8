"""One seed as a TransformerLens model."""

from typing import Any

import numpy as np

from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.export.weights import seed_weights
from arithjax.inference import objective_for
from arithjax.models.layers import NORM_EPS, position_table
from arithjax.run import Run
from arithjax.training import paths


def to_hooked_transformer(run: Run, seed: int | None = None, step: int | None = None) -> Any:
    """One seed as a `transformer_lens.HookedTransformer`. `run.tokens` gives its input."""
    model = run.config.model
    if model.architecture != "single_stack" or model.norm != "pre":
        raise InputError(
            "TransformerLens needs model.architecture=single_stack and model.norm=pre."
        )
    weights, length = seed_weights(run, seed, step), objective_for(run.config).length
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
