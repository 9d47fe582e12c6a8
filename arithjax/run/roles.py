"""Lines up the positions of problems whose lengths differ, by what stands at each."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from arithjax.models.layout import SingleStack
from arithjax.models.network import Network
from arithjax.tasks.base import Role
from arithjax.tasks.tokens import EOI, EOS, MARKS, Problems


class Roles(NamedTuple):
    """The roles that any of some problems has, in the order in which the model reads them.

    Attributes:
      at: (problem, position), the index of each position's role; -1 at padding.
      labels: each role's token, if it is the same in all problems, and else its name.
    """

    at: NDArray[np.intp]
    labels: list[str]


def roles_at(network: Network, name: str, problems: Problems, shown: NDArray) -> Roles:
    """Those of the positions of the activation `name`, with `shown` in the answer's place."""
    layout, vocabulary = network.layout, network.layout.spec.vocabulary
    given = jnp.asarray(problems.prompt), jnp.asarray(shown)
    tokens, padding = (np.asarray(x(name, *given)) for x in (layout.tokens_at, layout.padding_at))

    # The layout arranges a number for each role as it would the tokens, and adds its marks.
    roles, numbers = list(map(_of_mark, vocabulary.names)), dict[Role, int]()
    prompt, answer = (
        np.array([[numbers.setdefault(x, len(roles) + len(numbers)) for x in row] for row in part])
        for part in network.task.token_roles(problems)
    )
    roles += numbers
    if layout.spec.hides_padding or not isinstance(layout, SingleStack):
        prompt = np.where(vocabulary.is_padding(problems.prompt), problems.prompt, prompt)
    placed = np.asarray(layout.tokens_at(name, jnp.int32(prompt), jnp.int32(answer)))

    at, labels = np.full(placed.shape, -1), []
    for index, number in enumerate(sorted(np.unique(placed[~padding]), key=roles.__getitem__)):
        here = (placed == number) & ~padding
        at[here] = index
        token, *others = (vocabulary.names[x] for x in np.unique(tokens[here]))
        is_fixed = not others and (token in MARKS or here.sum() == problems.size)
        labels.append(token if is_fixed else roles[number][1])
    return Roles(at, labels)


def _of_mark(token: str) -> Role:
    return ({EOI: 0, EOS: math.inf}.get(token, -math.inf),), token
