"""Direct logit attribution, and the logit lens."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax import Run
from arithjax.toolkit import (
    SHARE,
    OfHeads,
    OutputStack,
    Panel,
    Record,
    WithSize,
    each_seed,
    records,
)

_PROBLEMS = 500
_BIASES = "biases"
# Each sublayer, and what its heads are called.
_SUBLAYERS = {"attention": "head_", "cross_attention": "cross_head_", "mlp": None}
# As a share of a vector's size. A norm's gain is not read off smaller entries.
_LEAST_ENTRY = 1e-3

# Summands of the residual stream by name, each (problem, model).
Parts = dict[str, Array]


def through_norm(parts: Parts, norm: Callable[[Array], Array]) -> Parts:
    """Any norm multiplies each entry of their sum, perhaps centred, by some gain. With that gain
    held, it is linear in each part."""
    whole = sum(parts.values(), jnp.zeros_like(parts[_BIASES]))
    size, normed = jnp.abs(whole).mean(axis=1, keepdims=True) + 1e-12, norm(whole)
    moved, zero = norm(whole + size) - normed, norm(0 * whole)
    centres = jnp.abs(moved).max(axis=1) < 1e-3 * jnp.abs(normed - zero).max(axis=1)

    def centred(x: Array) -> Array:
        return jnp.where(centres[:, None], x - x.mean(axis=1, keepdims=True), x)

    least = _LEAST_ENTRY * size
    probe = centred(jnp.where(jnp.abs(centred(whole)) < least, least, centred(whole)))
    scaled = {name: centred(x) * (norm(probe) - zero) / probe for name, x in parts.items()}
    return scaled | {_BIASES: scaled[_BIASES] + normed - sum(scaled.values())}


@dataclass(frozen=True)
class Decompose:
    """For one seed and each problem: the right token's lead by metric, and by site or part."""

    stack: OutputStack

    def __call__(self, params: Any, seen: Mapping[str, Array], right: Array) -> dict[str, Any]:
        weights = self.stack.weights(params)
        kernel, bias = self.stack.unembedding(weights)

        def lead(logits: Array) -> Array:
            """A shift of all logits means nothing, so they are centred."""
            return logits[jnp.arange(len(right)), right] - logits.mean(axis=1)

        def unembed(x: Array) -> Array:
            return jnp.matmul(x, kernel, precision="highest")

        def final(x: Array) -> Array:
            has_norm = self.stack.settings.norm != "none"
            return self.stack.normalize(weights, "final_norm", x) if has_norm else x

        # JAX sorts a plain dict's keys.
        found: dict[str, Any] = collections.defaultdict(collections.OrderedDict)
        for site, parts in self._streams(weights, seen):
            logits = unembed(final(sum(parts.values(), 0 * parts[_BIASES]))) + bias[None]
            found["lens_logit"][self.stack.prefix + site] = lead(logits)
            found["lens_accuracy"][self.stack.prefix + site] = logits.argmax(axis=1) == right
        for name, part in through_norm(parts, final).items():
            found["direct_logit"][name] = lead(
                unembed(part) + (bias[None] if name == _BIASES else 0)
            )
        return dict(found) | {"logit": {"": lead(seen["logits"])}}

    def _streams(self, weights: Any, seen: Mapping[str, Array]) -> Iterator[tuple[str, Parts]]:
        """The residual stream's parts, at the embedding and after each sublayer."""
        parts = {_BIASES: 0 * seen["embedding"], "embedding": seen["embedding"]}
        yield "embedding", parts
        for layer, prefix in self.stack.settings.layer_sequence:
            for sublayer, head in _SUBLAYERS.items():
                if (written := seen.get(f"{prefix}{sublayer}_output")) is None:
                    continue
                if (heads := seen.get(f"{prefix}{head}output")) is None:
                    parts = parts | {prefix + sublayer: written}
                else:
                    each = enumerate(heads.swapaxes(0, 1))
                    parts = parts | {f"{prefix}{head}{index}": x for index, x in each}
                    parts[_BIASES] += written - heads.sum(axis=1)
                if self.stack.settings.norm == "post":
                    own = weights.get(layer, {}), f"{sublayer}_norm"
                    parts = through_norm(parts, functools.partial(self.stack.normalize, *own))
                yield f"{prefix}post_{sublayer}", parts


class Attribution(OfHeads, WithSize):
    """direct shares of a logit, and the logit lens"""

    name = "attribution"
    bounds: ClassVar = OfHeads.bounds | {"lens_accuracy": SHARE}
    held_out = ("logit", "lens_*")
    by_head = (*OfHeads.by_head, "direct_logit")
    figure = (
        Panel("direct share of the right token's logit", ("direct_logit",), "part"),
        Panel("logit lens: share of tokens right", ("lens_accuracy",), "site"),
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        samples, stack, heads = (
            self.samples(run),
            OutputStack.of(run),
            self.matched_heads(run, step),
        )
        problems = samples.held_out("logits").problems.take(slice(samples.most(_PROBLEMS)))
        wanted = "embedding", "logits", "head_output", "attention_output", "mlp_output"
        names = [
            x for x in run.activation_names if x.startswith(stack.prefix) and x.endswith(wanted)
        ]
        how: Any = {"answer_input": samples.answer_input, **samples.place.keyword}
        seen = {
            name.removeprefix(stack.prefix): heads.arrange(name, x, 2) if "head_" in name else x
            for name, x in run.activations(problems, names, step, **how).items()
        }
        right = samples.answer_tokens(problems)[None]
        leads = run.map_seeds(Decompose(stack), seen, right, step=step, by_problem=True)

        def one_seed(index: int, scored: NDArray[np.bool_]) -> Iterator[Record]:
            for metric, values in leads.items() if scored.any() else ():
                grouping = "part" if metric == "direct_logit" else "site"
                for name, x in values.items():
                    mean = x[index, scored].mean(dtype=float)
                    yield from records({metric: mean}, {grouping: name} if name else {})

        found = each_seed(run, step, one_seed, range(len(run.seeds)), samples.scored(problems))
        return found + heads.records()
