"""To and from TransformerLens."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from arithjax import backend, lens
from arithjax.config import Config, make_config, resolve
from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.export.importing import from_params
from arithjax.export.weights import seed_weights
from arithjax.models.functions import NORM_EPS, WAVELENGTH_BASE, Params, position_table
from arithjax.models.transformer import Transformer
from arithjax.run import PathLike, Run
from arithjax.storage import RunDirectory
from arithjax.training.step import trainer_for

# What TransformerLens can express, for the settings of which it cannot express all.
_EXPRESSIBLE = {
    "architecture": ("single_stack",),
    "norm": ("pre", "none"),
    "activation": ("relu", "gelu", "silu"),
    "positions": ("learned", "sinusoidal", "rotary", "none"),
}
_NORMS = {"layer": "LN", "rms": "RMS"}
_PROBLEMS_COMPARED = 32
# As a share of the largest logit.
_TOLERANCE = {"float32": 1e-3, "tf32": 1e-2, "bfloat16": 5e-2}


def to_hooked_transformer(run: Run, seed: int | None = None, step: int | None = None) -> Any:
    """One seed as a TransformerLens model. It needs the `peers` extra.

    Args:
      run: of a single-stack transformer, with pre-norm or none.
      seed, step: by default the first seed, and the last checkpoint.

    Returns:
      A float32 `HookedTransformer`, or with TransformerLens 4 a `TransformerBridge`. `run.tokens`
      gives its input. Loops are unrolled, tied embeddings are copied, and absent biases are zero. A
      bridge with rotary positions has each head's query and key channels in another order, since it
      pairs adjacent ones.

    Example:
      >>> import torch
      >>> tuple(arithjax.to_hooked_transformer(run)(torch.tensor(run.tokens("1+2"))).shape)
      (1, 25, 16)
    """
    model, hooked = _expressible(run.config), lens.build(lens_settings(run.config))
    weights = trees.tree(seed_weights(run, seed, step))
    state = state_dict(model, weights)
    if model.positions != "rotary":
        state["pos_embed.W_pos"] = position_table(model, weights["embed"], hooked.cfg.n_ctx)
    lens.load(hooked, state)
    return hooked.eval()


def from_hooked_transformer(config: Any, models: Any, workdir: PathLike) -> Run:
    """Makes a run of TransformerLens models, once it has been seen to give their logits.

    Args:
      config: as for `from_params`. The models' own sizes, MLP and norm replace its own.
      models: a `HookedTransformer` or TransformerLens 4's `TransformerBridge`, or one for each of
        the config's seeds. They must read the task's tokens, as `Run.tokens` gives them.
      workdir: a new directory.

    Example:
      >>> models = [arithjax.to_hooked_transformer(run, seed) for seed in run.seeds]
      >>> again = arithjax.from_hooked_transformer(run.config, models, "runs/again")
      >>> bool((again.predict("15+27") == run.predict("15+27")).all())
      True
    """
    models, given = list(models) if isinstance(models, Sequence) else [models], resolve(config)
    if not models or len(given.seeds) != len(models):
        raise InputError(
            f"There are {len(models)} model(s): set seeds to as many, not {given.seeds}."
        )
    for hooked in models:
        lens.require_model(hooked)
        if not hooked.cfg.attn_only and hooked.cfg.act_fn not in _EXPRESSIBLE["activation"]:
            _name_the_setting(hooked.cfg, given)
    config = make_config(config, {"model": _settings_of(models[0].cfg, given)})
    trainer = trainer_for(RunDirectory(workdir).resolve_data(resolve(config)))
    network, problems = trainer.network, trainer.data.held_out.take(slice(_PROBLEMS_COMPARED))
    each = [_params_of(hooked, network.shapes, _expressible(trainer.config)) for hooked in models]
    import torch

    for hooked, params in zip(models, each, strict=True):
        trees.require_fit(params, network.shapes)
        ours = np.asarray(backend.jit(network.forward)(params, *problems))
        tokens = np.array(network.layout.tokens_at("logits", *jax.device_put(problems)))
        theirs = _to_numpy(hooked(torch.tensor(tokens).long()))
        # Padding is hidden from our model, and no answer is predicted from it.
        gap = abs(ours - theirs)[
            ~trainer.config.task.token_spec.vocabulary.is_padding(tokens)
        ].max()
        if not gap <= _TOLERANCE[trainer.config.train.precision] * max(abs(theirs).max(), 1):
            _name_the_setting(hooked.cfg, given)
            raise InputError(
                f"With these weights our logits differ from the model's by {gap:.2g}. It has a "
                "setting that we lack, or hooks that change it."
            )
    return from_params(config, jax.tree.map(lambda *leaves: np.stack(leaves), *each), workdir)


def _name_the_setting(theirs: Any, config: Config) -> None:
    """Refuses a model by name, if it has one of the settings that are known to change logits."""
    rotary = theirs.positional_embedding_type == "rotary"
    ours: dict[str, tuple[Any, ...]] = {
        "attention_dir": ("causal" if config.objective.causal else "bidirectional",),
        "normalization_type": ("LN", "LNPre", "RMS", "RMSPre", None),
        "positional_embedding_type": ("standard", "rotary"),
        "parallel_attn_mlp": (False,),
        "final_rms": (False, _is_rms(theirs)),
        "use_attn_scale": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "use_local_attn": (False,),
        "use_qk_norm": (False,),
        "post_embedding_ln": (False,),
        "use_normalization_before_and_after": (False,),
        "attn_scores_soft_cap": (-1.0,),
        "output_logits_soft_cap": (-1.0,),
        "num_experts": (None,),
    }
    if not theirs.attn_only:
        ours["act_fn"] = _EXPRESSIBLE["activation"]
    if theirs.normalization_type:
        ours["eps"] = (NORM_EPS,)
    if rotary:
        ours |= {"rotary_base": (WAVELENGTH_BASE,), "rotary_dim": (theirs.d_head, None)}
    for name, values in ours.items():
        if (value := getattr(theirs, name, values[0])) not in values:
            raise InputError(
                f"The model has {name}={value}, and ours for this config can have only "
                f"{' or '.join(map(str, values))}."
            )


def _settings_of(theirs: Any, config: Config) -> dict[str, Any]:
    ours, rotary = _expressible(config), theirs.positional_embedding_type == "rotary"
    # TransformerLens holds sinusoidal positions, and none, as a table like learned ones.
    positions = "rotary" if rotary else ours.positions.replace("rotary", "learned")
    usual = theirs.n_ctx == ours.layout(config.task.token_spec, config.objective.causal).length
    return {
        "n_layers": theirs.n_layers,
        "d_model": theirs.d_model,
        "n_heads": theirs.n_heads,
        "d_mlp": 0 if theirs.attn_only else theirs.d_mlp,
        "activation": theirs.act_fn or ours.activation,
        "norm": "pre" if theirs.normalization_type else "none",
        "norm_type": "rms" if _is_rms(theirs) else "layer",
        "gated_mlp": bool(theirs.gated_mlp),
        "biases": True,
        "tie_embeddings": False,
        "loops": 1,
        "positions": positions,
        "max_length": None if usual else theirs.n_ctx,
    }


def _is_rms(theirs: Any) -> bool:
    return str(theirs.normalization_type).startswith("RMS")


def _params_of(hooked: Any, shapes: Params, model: Transformer) -> Params:
    """Inverts `state_dict`, by sending every weight's own index through it."""
    state, leaves = hooked.state_dict(), trees.leaves(shapes)
    ends = np.cumsum([leaf.size for leaf in leaves.values()])

    def unflatten(flat: np.ndarray) -> Params:
        parts = zip(leaves.items(), np.split(flat[:-1], ends[:-1]), strict=True)
        return trees.tree({path: part.reshape(leaf.shape) for (path, leaf), part in parts})

    # The last entry takes the biases that we lack.
    flat = np.zeros(ends[-1] + 1, np.float32)
    indices = state_dict(model, unflatten(np.arange(len(flat))), absent=ends[-1])
    for name, index in indices.items():
        # A norm that has been folded into the next weights has no scale or bias.
        flat[index] = name.endswith(".w")
    cfg = hooked.cfg
    if (heads := (cfg.n_heads, cfg.d_head)) != (ours := indices["blocks.0.attn.b_Q"].shape):
        raise InputError(f"The model's (n_heads, d_head) is {heads}; this config needs {ours}.")
    if getattr(cfg, "n_key_value_heads", None) not in (None, cfg.n_heads):
        raise InputError(
            "The model's heads share keys and values (n_key_value_heads); ours cannot."
        )
    for name, tensor in lens.as_held_by(hooked, indices).items():
        if name in state:
            index = tensor.numpy()
            if (shape := tuple(state[name].shape)) != index.shape:
                raise InputError(
                    f"The model's {name} has shape {shape}; this config needs {index.shape}."
                )
            flat[index] = _to_numpy(state[name])
    return unflatten(flat)


def _to_numpy(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def state_dict(model: Transformer, params: Params, absent: int = 0) -> dict[str, Any]:
    """One seed's weights under TransformerLens's names, and in its shapes. `absent` stands for the
    biases that the model lacks."""
    heads, width, table = model.n_heads, model.d_model, params["embed"]["token"]

    def bias(layer: Params, size: int) -> Any:
        return layer.get("bias", np.full(size, absent, table.dtype))

    def norm(theirs: str, ours: Params | None) -> dict[str, Any]:
        shift = {f"{theirs}.b": bias(ours, width)} if ours and model.norm_type == "layer" else {}
        return {f"{theirs}.w": ours["scale"], **shift} if ours else {}

    state = {
        "embed.W_E": table,
        "unembed.W_U": table.T if model.tie_embeddings else params["unembed"]["kernel"],
        "unembed.b_U": bias(params.get("unembed", {}), len(table)),
        **norm("ln_final", params.get("final_norm")),
    }
    if "position" in params["embed"]:
        state["pos_embed.W_pos"] = params["embed"]["position"]
    for index, (name, _) in enumerate(model.layer_sequence):
        layer = params[name]
        attention, mlp = layer["attention"], layer.get("mlp", {})
        block = norm("ln1", layer.get("attention_norm")) | norm("ln2", layer.get("mlp_norm"))
        block["attn.W_O"] = attention["output"]["kernel"].reshape(heads, -1, width)
        block["attn.b_O"] = bias(attention["output"], width)
        for theirs, ours in zip("QKV", ("query", "key", "value"), strict=True):
            kernel = attention[ours]["kernel"]
            block[f"attn.W_{theirs}"] = kernel.reshape(width, heads, -1).swapaxes(0, 1)
            block[f"attn.b_{theirs}"] = bias(attention[ours], width).reshape(heads, -1)
        for theirs, ours in (("in", "hidden"), ("out", "output")) if mlp else ():
            block[f"mlp.W_{theirs}"] = mlp[ours]["kernel"]
            block[f"mlp.b_{theirs}"] = bias(mlp[ours], mlp[ours]["kernel"].shape[1])
        if "gate" in mlp:
            block["mlp.W_gate"] = mlp["gate"]["kernel"]
        state |= {f"blocks.{index}.{name}": value for name, value in block.items()}
    return state


def lens_settings(config: Config) -> dict[str, Any]:
    """Those of a TransformerLens model of the config's shape."""
    model = _expressible(config)
    layout = model.layout(config.task.token_spec, config.objective.causal)
    return {
        "n_layers": len(model.layer_sequence),
        "d_model": model.d_model,
        "n_heads": model.n_heads,
        "d_head": model.d_model // model.n_heads,
        "d_mlp": model.d_mlp or None,
        "attn_only": not model.d_mlp,
        "d_vocab": layout.vocab_size,
        "n_ctx": layout.length,
        "act_fn": model.activation,
        "normalization_type": _NORMS[model.norm_type] if model.norm == "pre" else None,
        "gated_mlp": model.gated_mlp,
        "eps": NORM_EPS,
        "positional_embedding_type": "rotary" if model.positions == "rotary" else "standard",
        "rotary_base": WAVELENGTH_BASE,
        "attention_dir": "causal" if layout.causal else "bidirectional",
    }


def _expressible(config: Config) -> Transformer:
    if type(model := config.model) is not Transformer:
        raise InputError(
            f"TransformerLens cannot express model.name={model.name}: use to_safetensors."
        )
    if config.task.token_spec.hides_padding and not config.objective.causal:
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
