"""Activation patching: how much of a clean problem's answer does one piece of it bring back?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from arithjax.analysis import shipped
from arithjax.analysis.heads import Heads
from arithjax.analysis.pairs import contrast_pairs, digit_tokens, given_pairs
from arithjax.analysis.roles import Roles, roles_at
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.sites import every_layer
from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks, head_axis, position_axis
from arithjax.models.network import Network
from arithjax.run.arguments import site_of
from arithjax.tasks import Problems

# The share of the logit difference that a head must bring back, to be said to carry it alone.
ENOUGH = 0.8
# Patches that are vmapped together, and so share the work before their site.
_AT_ONCE = 4
_LEAST_DIFFERENCE = 1e-4


class Pairs(NamedTuple):
    """The corrupted problems, the clean ones, and where their answers' two tokens are predicted."""

    prompt: Int[Array, "pair prompt"]
    answer: Int[Array, "pair answer"]
    clean: Problems
    position: Int[Array, " pair"]
    tokens: Int[Array, "pair 2"]


class Swept(NamedTuple):
    """Logit differences: clean, corrupted, and corrupted with each of `masks_of` patched in."""

    clean: Any
    corrupted: Any
    patched: Any


def masks_of(site: str, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """(head, position + 1, *shape), broadcast: each position alone, and last all of them."""
    indices, heads = np.indices(shape, sparse=True), head_axis(site)
    at, head = indices[position_axis(site)], 0 if heads is None else indices[heads]
    where = [*(at == position for position in range(at.size)), at >= 0]
    return np.array(
        [[mask & (head == number) for mask in where] for number in range(np.size(head))]
    )


@dataclass(frozen=True)
class Sweep:
    """One seed's every patch of one site, as one program."""

    network: Network
    site: str
    exact: bool

    def __call__(self, params: Params, seed: Array, pairs: Pairs) -> Swept:
        def difference(problems: Any, hooks: Hooks) -> Float[Array, " pair"]:
            logits = self.network.forward(params, problems[0], problems[1], hooks)
            rows = jnp.arange(len(logits))[:, None]
            right, wrong = logits[rows, pairs.position[:, None], pairs.tokens].T
            return right - wrong

        def edited(edit: Callable[[Array], Array]) -> Float[Array, " pair"]:
            return difference(pairs[:2], Hooks(edits={self.site: edit}))

        there, here = Hooks(keep=[self.site]), Hooks(keep=[self.site])
        clean, corrupted = difference(pairs.clean, there), difference(pairs[:2], here)
        source, own = there.seen[self.site], here.seen[self.site]
        masks = masks_of(self.site, own.shape[1:])
        flat = masks.reshape(-1, *masks.shape[2:])
        if self.exact:

            def patch(mask: Array) -> Array:
                return edited(lambda x: jnp.where(mask[None], source, x))

            patched = jax.lax.map(patch, flat, batch_size=_AT_ONCE).T
        else:
            slope = jax.grad(lambda x: edited(lambda _: x).sum())(own)
            spanned = tuple(axis for axis in range(1, own.ndim) if flat.shape[axis] == 1)
            change = ((source - own) * slope).sum(spanned).reshape(len(own), -1)
            patched = corrupted[:, None] + change @ flat.reshape(len(flat), -1).T.astype("f")
        return Swept(clean, corrupted, patched.reshape(-1, *masks.shape[:2]))


def measure(options: shipped.Patching, samples: Samples, step: int) -> list[Record]:
    run, network = samples.run, samples.run.network
    sites = every_layer(run, options.site or "head_mix")
    clean, pairs, counts = _pairs(options, samples)
    roles = {site: roles_at(run, site, clean) for site in sites}
    heads, effects = Heads(samples, step, options), {}
    for site in sites:
        sweep = Sweep(
            network, site_of(site, network, digit=None, pooled=True), options.method == "exact"
        )
        swept = Swept(*(x.astype(float) for x in run._ask(sweep, pairs, step)))
        gain = _by_role(swept.patched - swept.corrupted[..., None, None], roles[site])
        effects[site] = gain if head_axis(site) is None else heads.arrange(site, gain, axis=1)

    def one_seed(high: float, low: float, *gains: NDArray) -> Iterator[Record]:
        ends = {"clean_logit_difference": high, "corrupted_logit_difference": low}
        yield from records(ends | counts)
        if abs(high - low) < _LEAST_DIFFERENCE:
            return
        of_heads = []
        for site, gain in zip(sites, gains, strict=True):
            for head, (*by_position, whole) in enumerate(gain / (high - low)):
                where: Record = {"site": site} | ({} if head_axis(site) is None else {"head": head})
                of_heads += [whole] * ("head" in where)
                yield from records({"whole_effect": whole}, where)
                for position, effect in enumerate(by_position):
                    at = {"position": position, "token": roles[site].labels[position]}
                    yield from records({"effect": effect}, where | at)
        if of_heads:
            yield from records(
                {"top_head_effect": max(of_heads), "one_head_suffices": max(of_heads) >= ENOUGH}
            )

    ends = swept.clean.mean(axis=1), swept.corrupted.mean(axis=1)
    found = each_seed(run, step, one_seed, *ends, *effects.values())
    return found + heads.records()


def _by_role(gains: NDArray, roles: Roles) -> NDArray[np.float64]:
    """The mean over pairs of (seed, pair, head, position + 1). One without a role gains nothing."""
    has_role = roles.at[..., None] == np.arange(len(roles.labels))
    by_role = gains[..., :-1] @ has_role.astype(float)
    return np.concatenate([by_role, gains[..., -1:]], axis=3).mean(axis=1)


def _pairs(options: shipped.Patching, samples: Samples) -> tuple[Problems, Pairs, dict[str, int]]:
    run, layout = samples.run, samples.run.network.layout
    if options.corrupted is None:
        *both, of_contrast = contrast_pairs(samples, options.contrast)
        counts = {"pairs": both[0].size, "contrast_pairs": both[0].size * of_contrast}
    else:
        both = list(given_pairs(samples, options.corrupted))
        counts = {"pairs": both[0].size}
    clean, corrupted = (
        x._replace(answer=run.config.objective.default_input(layout, x.answer)) for x in both
    )
    tokens = np.stack([digit_tokens(samples, problems) for problems in both], axis=1)
    pairs = Pairs(*corrupted, clean, layout.position_of(samples.digit, both[0]), tokens)  # type: ignore[arg-type]
    return both[0], jax.tree.map(lambda x: x[None], pairs), counts
