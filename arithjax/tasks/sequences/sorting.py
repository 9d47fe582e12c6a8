"""Sorting."""

import jax
from jaxtyping import Array, PRNGKeyArray

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features
from arithjax.tasks.sequences.task import Prompt, SequenceTask


class Sorting(SequenceTask):
    """`length` numbers below `values`, each one token, from the smallest up."""

    name = "sorting"

    length: int = bounded(8, 2, 1024)
    values: int = bounded(10, 2, 4096)

    def vocabulary(self) -> range:
        return range(self.values)

    def answer(self, prompt: Prompt) -> list[str]:
        return sorted(prompt, key=int)

    def features(self, prompt: Prompt) -> Features:
        return {"distinct": len(set(prompt)), "has_zero": int("0" in prompt)}

    def draw(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        prompt = jax.random.randint(key, (self.length,), 0, self.values)
        return prompt, prompt.sort()
