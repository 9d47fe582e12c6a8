"""Direct logit attribution, and the logit lens."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.heads import Heads
from arithjax.analysis.pairs import digit_tokens
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.sites import has_encoder, output_stack
from arithjax.models.functions import NORM_EPS, Params

_PROBLEMS = 500
_BIASES = "biases"
# Each sublayer's name, and the activation that has what it writes.
_SUBLAYERS = {
    "attention": "head_output",
    "cross_attention": "cross_head_output",
    "mlp": "mlp_output",
}

# Summands of the residual stream by name, each (problem, model).
Parts = dict[str, NDArray[np.float64]]


def through_norm(parts: Parts, norm: Params | None) -> Parts:
    """At the scale that it has for their sum, a norm is linear in each part."""
    if norm is None:
        return parts
    centred = {name: x - x.mean(axis=1, keepdims=True) for name, x in parts.items()}
    variance = np.square(np.sum(list(centred.values()), axis=0)).mean(axis=1, keepdims=True)
    normed = {name: x / np.sqrt(variance + NORM_EPS) * norm["scale"] for name, x in centred.items()}
    return normed | {_BIASES: normed[_BIASES] + norm["bias"]}


def streams(
    stack: Params, seen: Mapping[str, NDArray], *, post_norm: bool
) -> Iterator[tuple[str, Parts]]:
    """The residual stream's parts, at the embedding and after each sublayer."""
    embedding = seen["embedding"].astype(float)
    yield "embedding", (parts := {_BIASES: 0 * embedding, "embedding": embedding})
    for layer in (f"layer_{index}" for index in range(sum("layer_" in name for name in stack))):
        for sublayer, site in _SUBLAYERS.items():
            if sublayer not in stack[layer]:
                continue
            written = seen[f"{layer}.{site}"].astype(float)
            if sublayer == "mlp":
                parts = parts | {f"{layer}.mlp": written}
            else:
                name = f"{layer}.{site.removesuffix('output')}"
                parts = parts | {f"{name}{i}": x for i, x in enumerate(written.swapaxes(0, 1))}
                parts[_BIASES] = parts[_BIASES] + stack[layer][sublayer]["output"]["bias"]
            parts = through_norm(parts, stack[layer][f"{sublayer}_norm"] if post_norm else None)
            yield f"{layer}.post_{sublayer}", parts


def measure(options: shipped.Attribution, samples: Samples, step: int) -> list[Record]:
    run, prefix = samples.run, "decoder." * has_encoder(samples.run)
    stacks, problems = output_stack(run, step), samples.held_out("logits").problems
    problems = problems.take(slice(samples.most(_PROBLEMS)))
    wanted = "embedding", "logits", *_SUBLAYERS.values()
    names = [x for x in run.activation_names if x.startswith(prefix) and x.endswith(wanted)]
    heads = Heads(samples, step, options)
    how: Any = {"digit": samples.digit, "answer_input": samples.answer_input}
    seen = {
        name.removeprefix(prefix): heads.arrange(name, x, 2) if name.endswith("head_output") else x
        for name, x in run.activations(problems, names, step, **how).items()
    }
    tokens = digit_tokens(samples, problems)

    def one_seed(index: int, scored: NDArray[np.bool_]) -> Iterator[Record]:
        if not scored.any():
            return
        stack, right = jax.tree.map(lambda x: x[index], stacks), tokens[scored]
        own = {name: x[index, scored] for name, x in seen.items()}

        def lead(logits: NDArray) -> float:
            """A shift of all logits means nothing, so they are centred."""
            return float((logits[np.arange(len(right)), right] - logits.mean(axis=1)).mean())

        for site, parts in streams(stack, own, post_norm=vars(run.config.model)["norm"] == "post"):
            normed = through_norm(parts, stack.get("final_norm"))
            shares = {name: x @ stack["unembed"]["kernel"] for name, x in normed.items()}
            shares[_BIASES] += stack["unembed"]["bias"]
            logits = np.sum(list(shares.values()), axis=0)
            lens = {
                "lens_logit": lead(logits),
                "lens_accuracy": (logits.argmax(axis=1) == right).mean(),
            }
            yield from records(lens, {"site": prefix + site})
        for name, share in shares.items():
            yield from records({"direct_logit": lead(share)}, {"part": name})
        yield from records({"logit": lead(own["logits"])})

    found = each_seed(run, step, one_seed, range(len(run.seeds)), samples.scored(problems))
    return found + heads.records()
