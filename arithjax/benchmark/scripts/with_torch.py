"""python -m arithjax.benchmark.scripts.with_torch JOB SETTINGS

The same work in plain PyTorch, a seed at a time. SETTINGS is a config's overrides, as JSON.
"""

import json
import sys
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from arithjax.benchmark.workers import peak_bytes

# The marks are <bos>, <eoi>, <eos> and <mask>. All but <mask> also take a position.
_MARKS = 4


def long_start(settings: dict[str, Any]) -> dict[str, Any]:
    """Trains by masked diffusion on random tokens. It neither evaluates nor saves."""
    task = settings["task"]
    vocabulary_size = task["vocabulary_size"] + _MARKS
    length = task["prompt_length"] + task["answer_length"] + _MARKS - 1
    answer = slice(length - 1 - task["answer_length"], length - 1)
    for _ in settings["seeds"]:
        model = Encoder(settings["model"], vocabulary_size, length)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for _ in range(settings["train.steps"]):
            tokens = torch.randint(task["vocabulary_size"], (settings["train.batch_size"], length))
            targets = tokens[:, answer].clone()
            masked = torch.rand(targets.shape) < torch.rand(len(targets), 1)
            tokens[:, answer] = targets.masked_fill(masked, vocabulary_size - 1)
            logits = model.unembed(model(tokens)[:, answer][masked])
            optimizer.zero_grad()
            functional.cross_entropy(logits, targets[masked]).backward()
            optimizer.step()
    return {"peak_bytes": peak_bytes()}


class Encoder(nn.Module):
    """A pre-norm transformer without a causal mask. It gives the states that `unembed` reads."""

    def __init__(self, model: dict[str, int], vocabulary_size: int, length: int) -> None:
        super().__init__()
        width = model["d_model"]
        layer = nn.TransformerEncoderLayer(
            width, model["n_heads"], model["d_mlp"], dropout=0, batch_first=True, norm_first=True
        )
        self.tokens = nn.Embedding(vocabulary_size, width)
        self.positions = nn.Embedding(length, width)
        self.layers = nn.TransformerEncoder(
            layer, model["n_layers"], nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.unembed = nn.Linear(width, vocabulary_size)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layers(self.tokens(tokens) + self.positions.weight)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.loads(sys.argv[2]))))
