"""The same models, batches, losses and precision in PyTorch, under fused AdamW."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from arithjax import lens
from arithjax.benchmark import torch_models
from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.export import lens_settings
from arithjax.models.layout import Layout, Seq2Seq
from arithjax.models.transformer import Transformer
from arithjax.optimizers import AdamW
from arithjax.tasks.split import Split
from arithjax.tasks.tokens import MASK, PAD, Problems

Kind = Literal["transformer_lens", "plain", "vmap"]
# Of a model, and rows of its prompts, its input tokens and their targets.
Loss = Callable[
    [Callable[..., torch.Tensor], torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor
]

# What the benchmark's two grafting presets freeze, by the peers' names for it.
_FROZEN = {
    "single_stack": r"(^|[._])(embed|pos|tokens|positions|ln1|attn)\.|\.attention_",
    "encoder_decoder": r"(tokens\.0|positions\.0|\.encoder)\.",
}
_GRAPH_WARM_UP = 3


class Tensors(NamedTuple):
    """Problems as a `Loss` takes them."""

    prompt: torch.Tensor
    tokens: torch.Tensor
    targets: torch.Tensor


def setup(
    config: Config, kind: Kind, *, compiled: bool, graphed: bool, threads: int
) -> Callable[[int], None]:
    """One seed; or for "vmap", all seeds as a `torch.func` ensemble. A frozen part takes no
    gradient, but is computed every step."""
    device = configure(config, threads)
    settings = config.optimizer
    if graphed and device == "cpu":
        raise InputError(f"PyTorch {torch.__version__} sees no GPU: install a CUDA build.")
    assert isinstance(settings, AdamW)
    layout = config.model.layout(config.task.token_spec, config.objective.causal)
    problems = Split(config.task, config.data).fixed_sets((0,)).take(0)
    rows = as_tensors(layout, problems, device)

    seeds = (len(config.seeds),) if kind == "vmap" else ()
    models = [build(config, kind, device) for _ in range(seeds[0] if seeds else 1)]
    weights, loss_of = (
        _ensemble(models, loss(layout))
        if seeds
        else (list(models[0].parameters()), functools.partial(loss(layout), models[0]))
    )
    loss_of = torch.compile(loss_of) if compiled else loss_of
    trainable = [weight for weight in weights if weight.requires_grad]
    betas = settings.beta1, settings.beta2
    optimizer = torch.optim.AdamW(
        trainable,
        settings.learning_rate,
        betas,
        settings.eps,
        settings.weight_decay,
        fused=True,
        capturable=graphed,
    )

    def step() -> torch.Tensor:
        shape = (*seeds, config.batch_size)
        if config.train.batch_size == "full":
            batch = torch.arange(problems.size, device=device).expand(shape)
        else:
            batch = torch.randint(problems.size, shape, device=device)
        optimizer.zero_grad()
        # Autocast's cache of cast weights must not outlive a captured step.
        with torch.autocast(
            device, torch.bfloat16, config.train.precision == "bfloat16", cache_enabled=False
        ):
            total = loss_of(*(part[batch] for part in rows)).sum()
        total.backward()
        if settings.clip_norm is not None:
            _clip(trainable, settings.clip_norm, by_seed=bool(seeds))
        optimizer.step()
        return total.detach()

    take_step = _as_graph(step) if graphed else step

    def train(steps: int) -> None:
        for _ in range(steps):
            total = take_step()
        total.item()

    return train


def configure(config: Config, threads: int) -> str:
    """Sets this process up for a peer, and returns the peer's device."""
    warnings.simplefilter("ignore")
    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("high" if config.train.precision == "tf32" else "highest")
    return "cuda" if torch.cuda.is_available() else "cpu"


def as_tensors(layout: Layout, problems: Problems, device: str) -> Tensors:
    problems = jax.device_put(problems)
    arrays = problems.prompt, layout.tokens(*problems), layout.targets(*problems)
    return Tensors(*(torch.tensor(np.array(x), dtype=torch.long, device=device) for x in arrays))


def build(config: Config, kind: Kind, device: str) -> nn.Module:
    model = config.model
    assert isinstance(model, Transformer)
    layout = model.layout(config.task.token_spec, config.objective.causal)
    if kind == "transformer_lens":
        module = lens.build(lens_settings(config), device)
    elif isinstance(layout, Seq2Seq):
        module = torch_models.EncoderDecoder(model, layout).to(device)
    else:
        module = torch_models.SingleStack(model, layout, vmapped=kind == "vmap").to(device)
    for name, weight in module.named_parameters():
        weight.requires_grad_(
            not (config.init.freeze and re.search(_FROZEN[model.architecture], name))
        )
    return module


def loss(layout: Layout) -> Loss:
    """Logits are indexed from the end, since a model may leave out those of the prompt."""
    first, length, vocabulary = (
        layout.first_prediction,
        layout.spec.answer_length,
        layout.spec.vocabulary,
    )

    def seq2seq(model: Any, prompt: Any, tokens: Any, targets: Any) -> torch.Tensor:
        logits = model(prompt, prompt == vocabulary[PAD], tokens).float()
        return functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=vocabulary[PAD]
        )

    def next_token(model: Any, prompt: Any, tokens: Any, targets: Any) -> torch.Tensor:
        logits = model(tokens[:, : targets.shape[1]])[:, first - targets.shape[1] :].float()
        return functional.cross_entropy(logits.flatten(0, 1), targets[:, first:].flatten())

    def masked_diffusion(model: Any, prompt: Any, tokens: Any, targets: Any) -> torch.Tensor:
        answer, device = targets[:, first : first + length], tokens.device
        count = torch.randint(1, length + 1, (len(answer), 1), device=device)
        masked = torch.rand(answer.shape, device=device).argsort(dim=1) < count
        noised = [
            tokens[:, :first],
            answer.masked_fill(masked, vocabulary[MASK]),
            tokens[:, first + length :],
        ]
        inputs = [torch.cat(noised, 1)]
        if layout.spec.hides_padding:
            inputs.append((prompt == vocabulary[PAD]).sum(1))
        logits = model(*inputs)[:, first - tokens.shape[1] :][:, :length].float()
        losses = functional.cross_entropy(logits.flatten(0, 1), answer.flatten(), reduction="none")
        return (losses.view_as(answer) * masked / count).sum() / len(answer)

    return (
        seq2seq
        if isinstance(layout, Seq2Seq)
        else next_token
        if layout.causal
        else masked_diffusion
    )


def _ensemble(
    models: list[nn.Module], loss_of: Loss
) -> tuple[list[torch.Tensor], Callable[..., torch.Tensor]]:
    """The models' stacked weights, and each one's loss on a batch of its own."""
    weights, _ = torch.func.stack_module_state(models)

    def one_seed(own: dict[str, torch.Tensor], *batch: torch.Tensor) -> torch.Tensor:
        # The fused attention kernels have no rule for vmap.
        with sdpa_kernel(SDPBackend.MATH):
            return loss_of(
                lambda *inputs: torch.func.functional_call(models[0], own, inputs), *batch
            )

    return list(weights.values()), functools.partial(
        torch.func.vmap(one_seed, randomness="different"), weights
    )


def _clip(weights: list[torch.Tensor], limit: float, *, by_seed: bool) -> None:
    if not by_seed:
        nn.utils.clip_grad_norm_(weights, limit, foreach=True)
        return
    norms = torch.stack([weight.grad.flatten(1).norm(dim=1) for weight in weights]).norm(dim=0)
    factors = (limit / norms).clamp(max=1)
    for weight in weights:
        weight.grad.mul_(factors.view(-1, *[1] * (weight.ndim - 1)))


def _as_graph(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """The whole step as one CUDA graph: sampling, the gradient, clipping and the update."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_GRAPH_WARM_UP):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        total = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return total

    return replay
