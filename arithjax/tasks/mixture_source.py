"""A mixture's problems: as many from each part that is ever trained on, one from each in turn."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax.tasks.mixture import Mixture
from arithjax.tasks.sampling import Source
from arithjax.tasks.tokens import Problems


class MixtureSource:
    """Row i is from source `i % len(sources)`. The weights choose among the rows at each step."""

    def __init__(self, task: Mixture, sources: Mapping[str, Source]) -> None:
        self._task, self._sources = task, sources

    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._in_turn({name: x.fixed_set for name, x in self._sources.items()}, key, size)

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._in_turn({name: x.draw for name, x in self._sources.items()}, key, size)

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        possible = np.zeros(problems.size, bool)
        for name, source in self._sources.items():
            if own := self._task.prompts_of_part(name, problems):
                tokens = self._task.members[name].encode(list(own.values()))
                possible[list(own)] |= source.can_draw(tokens)
        return possible

    def _in_turn(
        self, samplers: Mapping[str, Callable[..., Problems]], key: PRNGKeyArray, size: int
    ) -> Problems:
        each, parts = -(-size // len(samplers)), []
        for name, sample in samplers.items():
            own = sample(jax.random.fold_in(key, list(self._task.members).index(name)), each)
            # A small part's fixed set repeats.
            parts.append(self._task.from_part(name, own.take(np.arange(each) % own.size)))
        return jax.tree.map(lambda *x: jnp.stack(x, 1).reshape(each * len(x), -1)[:size], *parts)
