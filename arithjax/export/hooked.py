"""One seed as a TransformerLens model."""

from typing import Any

import numpy as np

from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.export.weights import seed_weights
from arithjax.models.functions import NORM_EPS, WAVELENGTH_BASE, Params, position_table
from arithjax.models.model import Transformer
from arithjax.run import Run

# What TransformerLens can express, for the settings of which it cannot express all.
_EXPRESSIBLE = {
    "architecture": ("single_stack",),
    "norm": ("pre", "none"),
    "activation": ("relu", "gelu", "silu"),
    "positions": ("learned", "sinusoidal", "rotary", "none"),
}


def to_hooked_transformer(run: Run, seed: int | None = None, step: int | None = None) -> Any:
    """One seed as a TransformerLens model. It needs the `peers` extra.

    Args:
      run: of a single-stack transformer, with pre-norm or none.
      seed, step: by default the first seed, and the last checkpoint.

    Returns:
      A float32 `transformer_lens.HookedTransformer`. `run.tokens` gives its input.

    Example:
      >>> import torch
      >>> tuple(arithjax.to_hooked_transformer(run)(torch.tensor(run.tokens("1+2"))).shape)
      (1, 25, 16)
    """
    model, hooked = _expressible(run.config), hooked_transformer(run.config)
    weights = trees.tree(seed_weights(run, seed, step))
    import torch

    state = state_dict(model, weights, hooked.cfg.n_ctx)
    tensors = {name: torch.tensor(np.array(value)) for name, value in state.items()}
    hooked.load_state_dict(dict(hooked.named_buffers()) | tensors)
    return hooked.eval()


def state_dict(model: Transformer, params: Params, length: int) -> dict[str, Any]:
    """One seed's weights under TransformerLens's names, and in its shapes."""
    heads, width = model.n_heads, model.d_model

    def norm(theirs: str, ours: Params | None) -> dict[str, Any]:
        return {f"{theirs}.w": ours["scale"], f"{theirs}.b": ours["bias"]} if ours else {}

    state = {
        "embed.W_E": params["embed"]["token"],
        "unembed.W_U": params["unembed"]["kernel"],
        "unembed.b_U": params["unembed"]["bias"],
        **norm("ln_final", params.get("final_norm")),
    }
    if model.positions != "rotary":
        state["pos_embed.W_pos"] = position_table(model, params["embed"], length)
    for index in range(model.n_layers):
        layer = params[f"layer_{index}"]
        attention = layer["attention"]
        block = norm("ln1", layer.get("attention_norm")) | norm("ln2", layer.get("mlp_norm"))
        block["attn.W_O"] = attention["output"]["kernel"].reshape(heads, -1, width)
        block["attn.b_O"] = attention["output"]["bias"]
        for theirs, ours in zip("QKV", ("query", "key", "value"), strict=True):
            block[f"attn.W_{theirs}"] = (
                attention[ours]["kernel"].reshape(width, heads, -1).swapaxes(0, 1)
            )
            block[f"attn.b_{theirs}"] = attention[ours]["bias"].reshape(heads, -1)
        for theirs, ours in (("in", "hidden"), ("out", "output")) if model.d_mlp else ():
            block[f"mlp.W_{theirs}"] = layer["mlp"][ours]["kernel"]
            block[f"mlp.b_{theirs}"] = layer["mlp"][ours]["bias"]
        state |= {f"blocks.{index}.{name}": value for name, value in block.items()}
    return state


def hooked_transformer(config: Config, device: str = "cpu") -> Any:
    """An untrained TransformerLens model of the config's shape."""
    model = _expressible(config)
    try:
        from transformer_lens import HookedTransformer, HookedTransformerConfig
    except ImportError as error:
        raise InputError("This needs TransformerLens 3: pip install 'arithjax[peers]'") from error
    layout = model.layout(config.task.format, config.objective.causal)
    settings = HookedTransformerConfig(
        n_layers=model.n_layers,
        d_model=model.d_model,
        n_heads=model.n_heads,
        d_head=model.d_model // model.n_heads,
        d_mlp=model.d_mlp or None,
        attn_only=not model.d_mlp,
        d_vocab=layout.vocab_size,
        n_ctx=layout.length,
        act_fn=model.activation,
        normalization_type="LN" if model.norm == "pre" else None,
        eps=NORM_EPS,
        positional_embedding_type="rotary" if model.positions == "rotary" else "standard",
        rotary_base=WAVELENGTH_BASE,
        attention_dir="causal" if layout.causal else "bidirectional",
        device=device,
    )
    return HookedTransformer(settings)


def _expressible(config: Config) -> Transformer:
    if type(model := config.model) is not Transformer:
        raise InputError(
            f"TransformerLens cannot express model.name={model.name}: use to_safetensors."
        )
    if config.task.format.aligned and not config.objective.causal:
        raise InputError(
            "TransformerLens cannot hide this task's padding from a model that is not causal."
        )
    for name, values in _EXPRESSIBLE.items():
        if getattr(model, name) not in values:
            raise InputError(
                f"TransformerLens cannot express model.{name}={getattr(model, name)}, only "
                f"{' or '.join(values)}: use to_safetensors."
            )
    return model
