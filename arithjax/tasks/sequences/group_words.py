"""The word problem of a finite group, which takes state tracking (Merrill et al. 2024)."""

import functools
import itertools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from arithjax.config.fields import bounded
from arithjax.errors import InputError
from arithjax.tasks.base import Features
from arithjax.tasks.sequences.task import Prompt, SequenceTask

_LARGEST_CYCLE = 256


class Group(NamedTuple):
    """By name: `product[a][b]` is a followed by b, and `odd` the sign or the lowest bit."""

    product: dict[str, dict[str, str]]
    odd: dict[str, int]


@functools.cache
def group_named(name: str) -> Group:
    """A permutation is named by where it sends 0, 1, 2 and so on: "120" sends 0 to 1."""
    match = re.fullmatch(r"(S[2-5])|(A[3-5])|[ZC]([1-9]\d{0,2})", name.upper())
    if not match or not 2 <= (size := int(name[1:])) <= _LARGEST_CYCLE:
        raise InputError(
            f"task.group must be S2 to S5, A3 to A5, or Z2 to Z{_LARGEST_CYCLE}; not {name!r}."
        )
    if match[3]:
        residues = range(size)
        sums = {str(a): {str(b): str((a + b) % size) for b in residues} for a in residues}
        return Group(sums, {str(a): a % 2 for a in residues})
    every = map("".join, itertools.permutations("01234"[:size]))
    odd = {x: sum(a > b for a, b in itertools.combinations(x, 2)) % 2 for x in every}
    own = [x for x in odd if match[1] or not odd[x]]
    return Group({a: {b: "".join(b[int(i)] for i in a) for b in own} for a in own}, odd)


class GroupWords(SequenceTask):
    """The product of `length` elements, from the left. The scratchpad is the prefixes' products."""

    name = "group_words"
    variable = "state"

    group: str = "S3"
    length: int = bounded(12, 2, 1024)

    def __post_init__(self) -> None:
        group_named(self.group)

    def vocabulary(self) -> list[str]:
        return list(group_named(self.group).product)

    def answer(self, prompt: Prompt) -> list[str]:
        return self._states(prompt)[-1:]

    def scratchpad(self, prompt: Prompt) -> list[str]:
        return self._states(prompt)[:-1]

    def features(self, prompt: Prompt) -> Features:
        return {"odd": group_named(self.group).odd[self._states(prompt)[-1]]}

    def slot_features(self, slot: int, prompt: Prompt) -> Features:
        """`state` is the product of all elements but the last."""
        return {"state": self._states(prompt)[-2]}

    def answer_if(self, state: str, slot: int, prompt: Prompt) -> list[str]:
        return [group_named(self.group).product[state][prompt[-1]]]

    def draw(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        product = group_named(self.group).product
        index = {name: number for number, name in enumerate(product)}
        table = np.array([[index[x] for x in row.values()] for row in product.values()], np.int32)
        prompt = jax.random.randint(key, (self.length,), 0, len(table))
        states = jax.lax.associative_scan(lambda a, b: jnp.asarray(table)[a, b], prompt)
        return prompt, states[-1:], states[:-1]

    def _states(self, prompt: Prompt) -> list[str]:
        product = group_named(self.group).product
        return list(itertools.accumulate(prompt, lambda a, b: product[a][b]))
