"""Sparse parity (Wen et al. 2024)."""

import functools
import itertools
import operator

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from arithjax.config.fields import bounded
from arithjax.errors import InputError
from arithjax.tasks.base import Features
from arithjax.tasks.sequences.task import Prompt, SequenceTask


class Parity(SequenceTask):
    """The XOR of `secret_bits` of the prompt's `bits`. The scratchpad is the running XOR."""

    name = "parity"

    bits: int = bounded(30, 2, 1024)
    secret_bits: int = bounded(10, 2, 1024)

    def __post_init__(self) -> None:
        if self.secret_bits > self.bits:
            raise InputError("task.secret_bits must be at most task.bits.")

    @functools.cached_property
    def secret(self) -> tuple[int, ...]:
        """Their positions, which are the same for all seeds."""
        chosen = np.random.RandomState(0).permutation(self.bits)[: self.secret_bits]
        return tuple(sorted(chosen.tolist()))

    def vocabulary(self) -> list[str]:
        return ["0", "1"]

    def answer(self, prompt: Prompt) -> list[int]:
        return self._running(prompt)[-1:]

    def scratchpad(self, prompt: Prompt) -> list[int]:
        return self._running(prompt)[:-1]

    def features(self, prompt: Prompt) -> Features:
        return {"first_half": self._running(prompt)[self.secret_bits // 2 - 1]}

    def draw(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        prompt = jax.random.randint(key, (self.bits,), 0, 2)
        running = prompt[np.array(self.secret)].cumsum() % 2
        return prompt, running[-1:], running[:-1]

    def _running(self, prompt: Prompt) -> list[int]:
        return list(itertools.accumulate((int(prompt[i]) for i in self.secret), operator.xor))
