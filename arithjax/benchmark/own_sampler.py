"""A task whose sampler is in Python, as a user would write it."""

import numpy as np

from arithjax.tasks import SequenceTask


class OwnSampler(SequenceTask):
    """Sorting eight digits."""

    name = "own_sampler"

    def vocabulary(self) -> range:
        return range(10)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(10, 8)

    def answer(self, prompt: tuple[str, ...]) -> list[str]:
        return sorted(prompt)
