"""A TransformerLens model that generates with a cache of keys and values.

Version 4's native bridge has no such cache, so the weights go into a bridge around GPT-2.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from arithjax import lens


def build(settings: Mapping[str, Any], state: lens.State) -> Any:
    """The model must have layer norms, learned positions and an MLP without a gate."""
    if lens.is_version_3():
        model = lens.build(settings)
        lens.load(model, state)
        return model.eval()

    from transformer_lens.model_bridge.sources import build_bridge_from_module
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=settings["d_vocab"],
        n_positions=settings["n_ctx"],
        n_embd=settings["d_model"],
        n_layer=settings["n_layers"],
        n_head=settings["n_heads"],
        n_inner=settings["d_mlp"],
        activation_function=settings["act_fn"],
        layer_norm_epsilon=settings["eps"],
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=None,
    )
    gpt2 = GPT2LMHeadModel(config)
    # GPT-2's own unembedding has no bias.
    gpt2.lm_head = torch.nn.Linear(settings["d_model"], settings["d_vocab"])
    weights = _as_gpt2(state, settings["n_layers"])
    gpt2.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return build_bridge_from_module(gpt2, "GPT2LMHeadModel", hf_config=config).eval()


def generate(model: Any, prompt: torch.Tensor, length: int) -> list[int]:
    """Returns the `length` tokens that greedy decoding adds to a batch of one prompt."""
    if lens.is_version_3():
        return _generate_in_version_3(model, prompt, length)
    tokens = model.generate(
        prompt,
        max_new_tokens=length,
        stop_at_eos=False,
        do_sample=False,
        use_past_kv_cache=True,
        return_type="tokens",
        verbose=False,
    )
    return list(tokens[0, -length:].tolist())


def _generate_in_version_3(model: Any, prompt: torch.Tensor, length: int) -> list[int]:
    """Version 3's own `generate` misplaces learned positions when it has a cache."""
    from transformer_lens import TransformerLensKeyValueCache

    cache = TransformerLensKeyValueCache.init_cache(model.cfg, model.cfg.device, 1)
    new_tokens = prompt
    answer = []
    for _ in range(length):
        logits = model(new_tokens, past_kv_cache=cache, attention_mask=torch.ones_like(new_tokens))
        new_tokens = logits[:, -1:].argmax(2)
        answer.append(int(new_tokens))
    return answer


def _as_gpt2(state: lens.State, layers: int) -> lens.State:
    width = state["embed.W_E"].shape[1]
    weights = {
        "transformer.wte.weight": state["embed.W_E"],
        "transformer.wpe.weight": state["pos_embed.W_pos"],
        "transformer.ln_f.weight": state["ln_final.w"],
        "transformer.ln_f.bias": state["ln_final.b"],
        "lm_head.weight": state["unembed.W_U"].T,
        "lm_head.bias": state["unembed.b_U"],
    }
    for layer in range(layers):
        prefix = f"blocks.{layer}."
        own = {name.removeprefix(prefix): array for name, array in state.items()}
        kernels = [own[f"attn.W_{part}"].swapaxes(0, 1).reshape(width, width) for part in "QKV"]
        block = {
            "ln_1.weight": own["ln1.w"],
            "ln_1.bias": own["ln1.b"],
            "attn.c_attn.weight": np.hstack(kernels),
            "attn.c_attn.bias": np.hstack([own[f"attn.b_{part}"].ravel() for part in "QKV"]),
            "attn.c_proj.weight": own["attn.W_O"].reshape(width, width),
            "attn.c_proj.bias": own["attn.b_O"],
            "ln_2.weight": own["ln2.w"],
            "ln_2.bias": own["ln2.b"],
            "mlp.c_fc.weight": own["mlp.W_in"],
            "mlp.c_fc.bias": own["mlp.b_in"],
            "mlp.c_proj.weight": own["mlp.W_out"],
            "mlp.c_proj.bias": own["mlp.b_out"],
        }
        weights |= {f"transformer.h.{layer}.{name}": array for name, array in block.items()}
    return weights
