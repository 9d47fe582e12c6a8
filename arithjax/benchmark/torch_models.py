"""Our models in plain PyTorch, for peers."""

import torch
from torch import nn
from torch.nn import functional

from arithjax.models.functions import NORM_EPS, WAVELENGTH_BASE
from arithjax.models.layout import Layout
from arithjax.models.transformer import Transformer


class Block(nn.Module):
    def __init__(self, model: Transformer, layout: Layout, *, vmapped: bool) -> None:
        super().__init__()
        width, half = model.d_model, model.d_model // model.n_heads // 2
        self.heads, self.causal, self.rotary = (
            model.n_heads,
            layout.causal,
            model.positions == "rotary",
        )
        self.attention_norm, self.mlp_norm = _norm(model), _norm(model)
        self.attention_in, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gated = model.gated_mlp
        self.mlp_in = nn.Linear(width, model.d_mlp * (2 if self.gated else 1), not self.gated)
        self.mlp_out = nn.Linear(model.d_mlp, width, not self.gated)
        self.activation = getattr(functional, model.activation)
        angle = torch.arange(layout.length)[:, None] / WAVELENGTH_BASE ** (
            torch.arange(half) / half
        )
        self.register_buffer("waves", torch.stack([angle.cos(), angle.sin()]), persistent=False)
        # Under vmap and autocast, attention without a mask takes its softmax of bfloat16 scores,
        # whose gradient CUDA refuses. Adding a mask of zeros makes the scores float32.
        needs_mask = vmapped and not layout.causal
        self.register_buffer("mask", torch.zeros(1, 1) if needs_mask else None, persistent=False)

    def forward(self, x: torch.Tensor, key_mask: torch.Tensor | None) -> torch.Tensor:
        projected = self.attention_in(self.attention_norm(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        if self.rotary:
            query, key = self._rotate(query), self._rotate(key)
        mask = self.mask if key_mask is None else key_mask
        mixed = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=self.causal
        )
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        hidden = self.mlp_in(self.mlp_norm(x))
        if not self.gated:
            return x + self.mlp_out(self.activation(hidden))
        gate, linear = hidden.chunk(2, -1)
        return x + self.mlp_out(self.activation(gate) * linear)

    def _rotate(self, x: torch.Tensor) -> torch.Tensor:
        (cos, sin), (first, second) = self.waves[:, : x.shape[2]], x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class SingleStack(nn.Module):
    """A stack with pre-norm or none, and learned or rotary positions. It gives the logits from the
    first position that predicts the answer on, since no loss reads earlier ones."""

    def __init__(self, model: Transformer, layout: Layout, *, vmapped: bool) -> None:
        super().__init__()
        self.tokens = nn.Embedding(layout.vocab_size, model.d_model)
        self.positions = (
            nn.Embedding(layout.length, model.d_model) if model.positions == "learned" else None
        )
        blocks = [Block(model, layout, vmapped=vmapped) for _ in range(model.n_layers)]
        self.blocks = nn.ModuleList(blocks)
        self.first_prediction = layout.first_prediction
        self.loops = model.loops
        self.final_norm, self.unembed = _norm(model), nn.Linear(model.d_model, layout.vocab_size)

    def forward(self, tokens: torch.Tensor, padding: torch.Tensor | None = None) -> torch.Tensor:
        """`padding` counts the tokens on each row's left that a bidirectional model must skip."""
        x = self.tokens(tokens)
        key_mask = None
        if padding is not None:
            indices = torch.arange(tokens.shape[1], device=tokens.device) - padding[:, None]
            key_mask = torch.where(indices < 0, -torch.inf, 0.0)[:, None, None]
            assert self.positions is not None
            x = x + self.positions(indices.clamp(min=0))
        elif self.positions is not None:
            x = x + self.positions.weight[: tokens.shape[1]]
        for _ in range(self.loops):
            for block in self.blocks:
                x = block(x, key_mask)
        return self.unembed(self.final_norm(x[:, self.first_prediction :]))


class EncoderDecoder(nn.Module):
    def __init__(self, model: Transformer, layout: Layout) -> None:
        super().__init__()
        width, length = model.d_model, model.max_length or layout.length
        self.tokens = nn.ModuleList(nn.Embedding(layout.vocab_size, width) for _ in range(2))
        self.positions = nn.ModuleList(nn.Embedding(length, width) for _ in range(2))
        layers = model.n_layers, model.of_decoder.n_layers
        self.transformer = nn.Transformer(
            width, model.n_heads, *layers, model.d_mlp, dropout=0, batch_first=True, norm_first=True
        )
        self.unembed = nn.Linear(width, layout.vocab_size)

    def forward(
        self, prompt: torch.Tensor, padding: torch.Tensor, shifted: torch.Tensor
    ) -> torch.Tensor:
        source, target = (
            self.tokens[half](x) + self.positions[half].weight[: x.shape[1]]
            for half, x in enumerate((prompt, shifted))
        )
        causal = nn.Transformer.generate_square_subsequent_mask(shifted.shape[1], shifted.device)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return self.unembed(
            self.transformer(source, target, tgt_mask=causal, tgt_is_causal=True, **masks)
        )


def _norm(model: Transformer) -> nn.Module:
    kind = nn.LayerNorm if model.norm_type == "layer" else nn.RMSNorm
    return kind(model.d_model, NORM_EPS) if model.norm == "pre" else nn.Identity()
