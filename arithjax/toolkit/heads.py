"""Matches heads between seeds: head 0 of one seed is not head 0 of another."""

import itertools
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.config.fields import Unchecked, option
from arithjax.errors import InputError, NotEnoughData
from arithjax.models.hooks import pattern_of
from arithjax.run import Run
from arithjax.tasks.tokens import Problems
from arithjax.toolkit.options import AtPlace
from arithjax.toolkit.plots import last_step, select
from arithjax.toolkit.samples import Samples, answer_input
from arithjax.toolkit.seeds import Record, records
from arithjax.toolkit.sites import last_layer
from arithjax.toolkit.statistics import SIGNED_SHARE, Limits

_PROBLEMS = 128
_MOST_HEADS_TO_LIST = 4
# Two pairings whose sums are closer than this tie.
_TIE = 1e-9


class Match(NamedTuple):
    """For each of the reference's heads: the head that matches it, their correlation, and its mean
    correlation with all heads."""

    order: NDArray[np.intp]
    correlation: NDArray[np.float64]
    chance: NDArray[np.float64]


def match_heads(reference: NDArray, patterns: NDArray) -> Match:
    """The pairing of heads (head, ...) with the largest sum of correlations."""
    # All heads agree on what is masked.
    seen = reference.any(axis=0) | patterns.any(axis=0)

    def unit(x: NDArray) -> NDArray[np.float64]:
        flat = x[:, seen].astype(float)
        flat -= flat.mean(axis=1, keepdims=True)
        return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-30)

    correlation = unit(reference) @ unit(patterns).T
    order = _best_order(correlation)
    return Match(order, correlation[np.arange(len(order)), order], correlation.mean(axis=1))


def _best_order(correlation: NDArray[np.float64]) -> NDArray[np.intp]:
    """SciPy's solver is slow to import, so it is kept for many heads and for breaking ties."""
    heads = np.arange(len(correlation))
    if len(heads) <= _MOST_HEADS_TO_LIST:
        orders = np.array(list(itertools.permutations(heads)))
        sums = correlation[heads, orders].sum(axis=1)
        if np.count_nonzero(sums > sums.max() - _TIE) == 1:
            return orders[sums.argmax()]
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(correlation, maximize=True)[1]


class OfHeads(AtPlace):
    """An analysis whose rows are heads'. Add `heads.records()` to them, to say which is which."""

    bounds: ClassVar[dict[str, Limits]] = {"head_match*": SIGNED_SHARE}
    by_head: ClassVar[tuple[str, ...]] = ("own_head", "head_match", "head_match_by_chance")
    unprinted: ClassVar[tuple[str, ...]] = ("own_head",)

    heads: Literal["matched", "own"] = option(
        "matched", "matched (default) numbers heads alike in all seeds; own keeps each seed's"
    )
    heads_like: Unchecked | None = option(None, "another run, whose numbering of heads to take")

    def matched_heads(self, run: Run, step: int) -> "Heads":
        return Heads(self.samples(run), step, self.heads_like, matched=self.heads == "matched")

    def findings(self, table: pd.DataFrame) -> list[str]:
        table = last_step(table)
        if (match := select(table, "head_match")).empty:
            return []
        chance = select(table, "head_match_by_chance")["value"].mean()
        return [
            f"Matched heads' patterns correlate by {match['value'].mean():.2f} with seed "
            f"{select(table, 'own_head')['seed'].min()}'s; any two heads' by {chance:.2f}."
        ]


class Heads:
    """Numbers each seed's heads after the lowest healthy seed's, of this run or of `like`."""

    def __init__(
        self, samples: Samples, step: int, like: Any = None, *, matched: bool = True
    ) -> None:
        self._samples, self._step, self._matched = samples, step, matched
        self._matches: dict[str, dict[int, Match]] = {}
        like = like or samples.run
        self._reference = like if isinstance(like, Run) else Run(like)

    def arrange(self, site: str, values: NDArray, axis: int) -> NDArray:
        """`values` (seed, ...), with the heads of `site` along `axis` in their matched order."""
        arranged = values.copy()
        for index, match in self.matches(pattern_of(site)).items() if self._matched else ():
            arranged[index] = values[index].take(match.order, axis - 1)
        return arranged

    def matches(self, name: str) -> dict[int, Match]:
        """By the seed's index."""
        if name not in self._matches:
            self._matches[name] = self._match(name)
        return self._matches[name]

    def records(self) -> list[Record]:
        """Which head is which, and how well they match, in the layers that have been asked for."""
        found = []
        for name, matches in self._matches.items():
            run = self._samples.run
            itself = min(matches, key=run.seeds.__getitem__) if self._reference is run else None
            for index, match in matches.items():
                for head, (own, correlation, chance) in enumerate(zip(*match, strict=True)):
                    quality = {"head_match": correlation, "head_match_by_chance": chance}
                    where = {"seed": run.seeds[index], "site": name, "head": head}
                    found += records(
                        {"own_head": own} | ({} if index == itself else quality), where
                    )
        return found

    def _match(self, name: str) -> dict[int, Match]:
        run, other, step = self._samples.run, self._reference, self._step
        if name not in run.activation_names:
            raise NotEnoughData(f"Matching heads needs the activation {name!r}. Or use heads=own.")
        shapes = [x.activation_shapes.get(name) for x in (run, other)]
        if shapes[0] != shapes[1] or run.task.token_spec != other.task.token_spec:
            raise InputError(
                f"The heads of {run.path} and {other.path} cannot be matched, since their tokens "
                f"or the shapes of {name} differ. Use heads=own."
            )
        # Whatever the analysis's own problems and size, so that all of them number heads alike.
        own = Samples(other, part=self._samples.part, **self._samples.place.keyword)
        count = min(_PROBLEMS, own.patterns_at_once)
        problems = own.held_out("logits").problems.take(slice(count))
        patterns = reference = self._patterns(run, name, step, problems)
        other_step = step if step in other.steps else other.checkpoint()
        if other is not run:
            reference = self._patterns(other, name, other_step, problems)
        if not (candidates := np.flatnonzero(other.healthy(other_step)).tolist()):
            raise NotEnoughData(f"Every seed of {other.path} has diverged.")
        first = reference[min(candidates, key=other.seeds.__getitem__)]
        healthy = np.flatnonzero(run.healthy(step)).tolist()
        return {index: match_heads(first, patterns[index]) for index in healthy}

    def _patterns(self, run: Run, name: str, step: int, problems: Problems) -> NDArray:
        """(seed, head, problem, ...). In the last layer, only the place's position counts."""
        layer = last_layer(self._reference, "pattern").rpartition(".")[0]
        at = self._samples.at(name) if name.rpartition(".")[0] == layer else {}
        found = run.activations(problems, name, step, answer_input=answer_input(run), **at)
        return np.ma.filled(found[name], 0).swapaxes(1, 2)
