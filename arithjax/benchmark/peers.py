"""The same models, batches and losses in PyTorch: TransformerLens, and torch.nn.Transformer."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from arithjax.config.schema import Config
from arithjax.export import hooked_transformer
from arithjax.objectives.masked_diffusion import MaskedDiffusion
from arithjax.objectives.single_stack import SingleStack
from arithjax.tasks.tokens import BOS, PAD
from arithjax.training.learner import Learner

# A loss of (prompt or whole sequence, answer) rows.
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_PRECISION = {"float32": "highest", "tf32": "high", "bfloat16": "medium"}


class EncoderDecoder(nn.Module):
    def __init__(self, config: Config, vocab_size: int) -> None:
        super().__init__()
        model, width = config.model, config.model.d_model
        self.tokens = nn.ModuleList(nn.Embedding(vocab_size, width) for _ in range(2))
        self.positions = nn.ModuleList(nn.Embedding(model.max_length, width) for _ in range(2))
        layers = model.n_layers, model.decoder_shape.n_layers
        self.transformer = nn.Transformer(
            width, model.n_heads, *layers, model.d_mlp, dropout=0, batch_first=True, norm_first=True
        )
        self.unembed = nn.Linear(width, vocab_size)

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


def setup(config: Config, *, compile_mode: str | None, threads: int) -> Callable[[int], None]:
    """One seed under fused AdamW. A frozen part takes no gradient, but is computed every step."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision(_PRECISION[config.train.precision])
    jax.config.update("jax_platforms", "cpu")
    device, learner = "cuda" if torch.cuda.is_available() else "cpu", Learner(config)
    problems = learner.fixed_set(jax.numpy.int32(0))
    objective, inputs = learner.objective, problems.prompt
    if isinstance(objective, SingleStack):
        (model, loss_of), inputs = (
            single_stack(config, objective, device),
            objective.sequence(*problems),
        )
    else:
        model, loss_of = encoder_decoder(learner, device)
    rows, answers = (
        torch.tensor(np.array(x), dtype=torch.long, device=device)
        for x in (inputs, problems.answer)
    )
    loss_of = torch.compile(loss_of, mode=compile_mode) if compile_mode else loss_of

    settings, trainable = config.optimizer, [p for p in model.parameters() if p.requires_grad]
    betas = settings.beta1, settings.beta2
    optimizer = torch.optim.AdamW(
        trainable, settings.learning_rate, betas, settings.eps, settings.weight_decay, fused=True
    )

    def train(steps: int) -> None:
        for _ in range(steps):
            batch = torch.randint(len(rows), (config.train.batch_size,), device=device)
            optimizer.zero_grad()
            loss = loss_of(rows[batch], answers[batch])
            loss.backward()
            if settings.clip_norm is not None:
                nn.utils.clip_grad_norm_(trainable, settings.clip_norm, foreach=True)
            optimizer.step()
        loss.item()

    return train


def single_stack(config: Config, objective: SingleStack, device: str) -> tuple[Any, Loss]:
    model, start = hooked_transformer(config, device), objective.answer_start
    for name, weight in model.named_parameters():
        frozen = config.init.freeze and any(
            part in name for part in (".W_E", ".W_pos", ".ln1.", ".attn.")
        )
        weight.requires_grad_(not frozen)

    def next_token(tokens: torch.Tensor, answer: torch.Tensor) -> torch.Tensor:
        logits = model(tokens[:, :-1])[:, start - 1 :]
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, start:].flatten())

    def masked_diffusion(tokens: torch.Tensor, answer: torch.Tensor) -> torch.Tensor:
        assert isinstance(objective, MaskedDiffusion)
        count = torch.randint(1, answer.shape[1] + 1, (len(answer), 1), device=device)
        masked = torch.rand(answer.shape, device=device).argsort(dim=1) < count
        noised = torch.cat(
            [tokens[:, :start], answer.masked_fill(masked, objective.mask), tokens[:, -1:]], 1
        )
        logits = model(noised)[:, start:-1].flatten(0, 1)
        losses = functional.cross_entropy(logits, answer.flatten(), reduction="none")
        return (losses.view_as(answer) * masked / count).sum() / len(answer)

    return model, masked_diffusion if config.objective.name == "mdm" else next_token


def encoder_decoder(learner: Learner, device: str) -> tuple[Any, Loss]:
    model = EncoderDecoder(learner.config, learner.objective.vocab_size).to(device)
    bos, pad = (learner.objective.format.vocabulary[symbol] for symbol in (BOS, PAD))
    for part in model.tokens[0], model.positions[0], model.transformer.encoder:
        part.requires_grad_(not learner.config.init.freeze)

    def translation(prompt: torch.Tensor, answer: torch.Tensor) -> torch.Tensor:
        logits = model(prompt, prompt == pad, functional.pad(answer[:, :-1], (1, 0), value=bos))
        return functional.cross_entropy(logits.flatten(0, 1), answer.flatten(), ignore_index=pad)

    return model, translation
