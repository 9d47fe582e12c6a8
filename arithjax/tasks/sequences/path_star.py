"""The path-star task, on which teacher forcing fails (Bachmann and Nagarajan 2024)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from arithjax.config.fields import bounded
from arithjax.errors import InputError
from arithjax.tasks.base import Features
from arithjax.tasks.sequences.task import Prompt, SequenceTask
from arithjax.tasks.tokens import Place


class PathStar(SequenceTask):
    """`arms` paths of `length` nodes share their start. The prompt is the edges as shuffled pairs,
    the start and the goal, which ends an arm. The answer is that arm."""

    name = "path_star"

    arms: int = bounded(2, 2, 64)
    length: int = bounded(4, 2, 64)
    labels: int = bounded(8, 3, 4096)

    def __post_init__(self) -> None:
        if self.labels < (nodes := 1 + self.arms * (self.length - 1)):
            raise InputError(f"task.labels must be at least {nodes}, one for each node.")

    @property
    def default_place(self) -> Place:
        """The one token that the token before it does not give away."""
        return Place("slot", 1)

    def vocabulary(self) -> range:
        return range(self.labels)

    def answer(self, prompt: Prompt) -> list[str]:
        *edges, start, goal = prompt
        following = dict(zip(edges[::2], edges[1::2], strict=True))
        arms = [[start, second] for second in self._second_nodes(prompt)]
        for arm in arms:
            while len(arm) < self.length and arm[-1] in following:
                arm.append(following[arm[-1]])
        nodes, ends = set().union(*arms), {arm[-1]: arm for arm in arms}
        if len(arms) != self.arms or len(nodes) != len(edges) // 2 + 1 or goal not in ends:
            raise InputError("its edges are no star, or its goal ends no arm")
        return ends[goal]

    def features(self, prompt: Prompt) -> Features:
        """`listed_first` is whether the path's first edge stands before the other arms'."""
        return {"listed_first": int(self._second_nodes(prompt)[0] == self.answer(prompt)[1])}

    def draw(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        label_key, order_key = jax.random.split(key)
        labels = jax.random.permutation(label_key, self.labels)
        others = labels[1 : 1 + self.arms * (self.length - 1)].reshape(self.arms, -1)
        arms = jnp.hstack([jnp.full((self.arms, 1), labels[0]), others])
        edges = jnp.stack([arms[:, :-1].ravel(), arms[:, 1:].ravel()], axis=1)
        path = arms[0]
        return jnp.hstack(
            [jax.random.permutation(order_key, edges).ravel(), path[0], path[-1]]
        ), path

    def _second_nodes(self, prompt: Prompt) -> list[str]:
        *edges, start, _ = prompt
        return [end for source, end in zip(edges[::2], edges[1::2], strict=True) if source == start]
