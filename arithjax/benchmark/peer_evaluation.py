"""Our evaluation of a causal model in PyTorch, in the chunk size that is fastest here."""

import timeit
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from arithjax.benchmark import peers
from arithjax.config.schema import Config
from arithjax.models.layout import Layout
from arithjax.tasks.split import Split

# A GPU takes as many problems at once as it can.
_CHUNK_SIZES = {"cpu": (2, 4, 8, 16, 32, 64), "cuda": (128, 256, 512)}


class Scores(NamedTuple):
    accuracy: float
    loss: float | None


def setup(config: Config, threads: int) -> Callable[[int], None]:
    """One seed's accuracy on its training problems, and its held-out accuracy and loss."""
    device = peers.configure(config, threads)
    layout = config.model.layout(config.task.token_spec, config.objective.causal)
    model = peers.build(config, "plain", device).eval()
    split = Split(config.task, config.data)
    first = slice(config.eval_size)
    seen = peers.as_tensors(layout, split.fixed_sets((0,)).take((0, first)), device).tokens
    unseen = peers.as_tensors(layout, split.held_out.take(first), device).tokens

    def score(tokens: torch.Tensor, chunk_size: int, *, with_loss: bool) -> Scores:
        with torch.autocast(device, torch.bfloat16, config.train.precision == "bfloat16"):
            return scores(model, layout, tokens, chunk_size, with_loss=with_loss)

    def trial_seconds(chunk_size: int) -> float:
        trial = unseen[: max(_CHUNK_SIZES[device])]
        times = timeit.repeat(lambda: score(trial, chunk_size, with_loss=True), number=1, repeat=2)
        return min(times)

    best = min(_CHUNK_SIZES[device], key=trial_seconds)

    def evaluate(times: int) -> None:
        for _ in range(times):
            score(seen, best, with_loss=False)
            score(unseen, best, with_loss=True)

    return evaluate


def scores(
    model: nn.Module, layout: Layout, tokens: torch.Tensor, chunk_size: int, *, with_loss: bool
) -> Scores:
    """The accuracy and the loss come from one pass over the true answers. The loss also counts the
    closing <eos>, as ours does."""
    length = layout.spec.answer_length
    solved = []
    losses = []
    with torch.inference_mode():
        for chunk in tokens.split(chunk_size):
            logits = model(chunk[:, :-1]).float()
            targets = chunk[:, layout.first_prediction + 1 :]
            solved.append((logits.argmax(2) == targets)[:, :length].all(1))
            if with_loss:
                flat = logits.flatten(0, 1)
                losses.append(functional.cross_entropy(flat, targets.flatten(), reduction="none"))
        accuracy = torch.cat(solved).float().mean().item()
        return Scores(accuracy, torch.cat(losses).mean().item() if with_loss else None)
