"""TransformerLens 3 and 4 behind one interface, in version 3's names for settings and weights.

It imports no jax, so that a benchmark's peer pays only for what it uses.
"""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

import numpy as np

from arithjax.errors import InputError

# Arrays by name, such as "blocks.0.attn.W_Q". Rotary channel i pairs with i + half.
State = dict[str, np.ndarray]

_ROTATED = (".W_Q", ".b_Q", ".W_K", ".b_K")


def version() -> str | None:
    try:
        return importlib.metadata.version("transformer-lens")
    except importlib.metadata.PackageNotFoundError:
        return None


def is_version_3() -> bool:
    return (version() or "").startswith("3.")


def build(settings: Mapping[str, Any], device: str = "cpu") -> Any:
    """An untrained `HookedTransformer`; or from version 4, which has none, a native bridge."""
    if version() is None:
        raise InputError("This needs TransformerLens: pip install 'arithjax[peers]'")
    if is_version_3():
        from transformer_lens import HookedTransformer, HookedTransformerConfig

        return HookedTransformer(HookedTransformerConfig(**settings, device=device))
    from transformer_lens import TransformerBridge, TransformerBridgeConfig

    return TransformerBridge.boot_native(TransformerBridgeConfig(**settings), device=device)


def require_model(model: Any) -> None:
    if not (hasattr(model, "cfg") and hasattr(model, "state_dict")):
        raise InputError(f"Give TransformerLens models, not a {type(model).__name__}.")
    if _is_bridge(model) and is_version_3():
        raise InputError(
            "A TransformerBridge needs TransformerLens 4. In 3, give a HookedTransformer."
        )


def as_held_by(model: Any, state: State) -> dict[str, Any]:
    """`state` as tensors, with the names, shapes and channel order of `model.state_dict()`."""
    import torch

    cfg = model.cfg
    # A bridge pairs adjacent channels whatever its config says.
    if cfg.positional_embedding_type == "rotary" and (
        _is_bridge(model) or cfg.rotary_adjacent_pairs
    ):
        order = np.arange(state["blocks.0.attn.b_Q"].shape[-1]).reshape(2, -1).T.ravel()
        state = {name: x[..., order] if name.endswith(_ROTATED) else x for name, x in state.items()}
    tensors = {name: torch.tensor(np.array(x)) for name, x in state.items()}
    if not _is_bridge(model):
        return tensors
    if cfg.gated_mlp:
        # A bridge's has no biases.
        tensors = {name: x for name, x in tensors.items() if ".mlp.b_" not in name}
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    return convert_tl_checkpoint(tensors, cfg)


def load(model: Any, state: State) -> None:
    buffers = {} if _is_bridge(model) else dict(model.named_buffers())
    model.load_state_dict(buffers | as_held_by(model, state))


def _is_bridge(model: Any) -> bool:
    return hasattr(model, "original_model")
