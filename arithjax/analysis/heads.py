"""Matches heads between seeds: head 0 of one seed is not head 0 of another."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, healthy, records
from arithjax.analysis.sites import last_layer
from arithjax.errors import NotEnoughData
from arithjax.models.hooks import is_of_source, pattern_of

_PROBLEMS = 128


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
    rows, order = linear_sum_assignment(correlation, maximize=True)
    return Match(order, correlation[rows, order], correlation.mean(axis=1))


class Heads:
    """Numbers each seed's heads after the first healthy seed's, unless not `matched`."""

    def __init__(self, samples: Samples, step: int, *, matched: bool = True) -> None:
        self._samples, self._step, self._matched = samples, step, matched
        self._matches: dict[str, dict[int, Match]] = {}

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
            for rank, (index, match) in enumerate(matches.items()):
                for head, (own, correlation, chance) in enumerate(zip(*match, strict=True)):
                    # The reference matches itself.
                    quality = {"head_match": correlation, "head_match_by_chance": chance}
                    where = {"seed": self._samples.run.seeds[index], "site": name, "head": head}
                    found += records({"own_head": own} | (quality if rank else {}), where)
        return found

    def _match(self, name: str) -> dict[int, Match]:
        run, samples = self._samples.run, self._samples.of_own_problems
        if name not in run.activation_names:
            raise NotEnoughData(f"Matching heads needs the activation {name!r}. Or use heads=own.")
        # Of the last layer's rows, only those that predict the answer are trained.
        layer = last_layer(run, "pattern").rpartition(".")[0]
        at_digit = name.rpartition(".")[0] == layer and not is_of_source(name)
        problems = samples.held_out("logits").problems.take(slice(_PROBLEMS))
        digit = samples.digit if at_digit else None
        patterns = run.activations(problems, name, self._step, digit=digit)[name].swapaxes(1, 2)
        indices = healthy(run, self._step)
        against_first = functools.partial(match_heads, patterns[indices[0]])
        return {index: against_first(patterns[index]) for index in indices}
