"""Lines up the positions of problems whose lengths differ, by what stands at each."""

import itertools
import math
import string
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from arithjax.models.layout import SingleStack
from arithjax.run import Run
from arithjax.tasks import Problems
from arithjax.tasks.integers.format import Format
from arithjax.tasks.tokens import EOI, EOS

# Where it stands among the others, and its name, such as "a2" for the tens digit of a.
Role = tuple[tuple[float, ...], str]

_DIGIT = -1


class Roles(NamedTuple):
    """The roles that any of some problems has, in the order in which the model reads them.

    Attributes:
      at: (problem, position), the index of each position's role; -1 at padding.
      labels: each role's token, if it is the same in all problems, and else its name.
    """

    at: NDArray[np.intp]
    labels: list[str]


def roles_at(run: Run, name: str, problems: Problems) -> Roles:
    """Those of the positions of the activation `name`."""
    layout, form = run.network.layout, run.task.format
    shown = jnp.asarray(run.config.objective.default_input(layout, problems.answer))
    prompt = jnp.asarray(problems.prompt)
    tokens = np.asarray(layout.tokens_at(name, prompt, shown))
    padding = np.asarray(layout.padding_at(name, prompt, shown))

    # The layout arranges a number for each role as it would the tokens, and adds its marks.
    roles = dict(enumerate(map(_of_mark, form.vocabulary.names)))
    numbered = _numbered(form, problems, roles)
    if form.aligned or not isinstance(layout, SingleStack):
        is_padding = form.vocabulary.is_padding(problems.prompt)
        numbered = numbered._replace(prompt=np.where(is_padding, problems.prompt, numbered.prompt))
    numbers = np.asarray(layout.tokens_at(name, *map(jnp.asarray, numbered)))

    at, labels = np.full(numbers.shape, -1), []
    for index, number in enumerate(sorted(np.unique(numbers[~padding]), key=roles.__getitem__)):
        here = (numbers == number) & ~padding
        at[here], found = index, np.unique(tokens[here])
        is_fixed = len(found) == 1 and (found[0] >= form.base or here.sum() == problems.size)
        labels.append(form.vocabulary.names[found[0]] if is_fixed else roles[number][1])
    return Roles(at, labels)


def _of_mark(token: str) -> Role:
    return ({EOI: 0, EOS: math.inf}.get(token, -math.inf),), token


def _numbered(form: Format, problems: Problems, roles: dict[int, Role]) -> Problems:
    """Each token's role, by its number in `roles`, to which new ones are added."""
    numbers: dict[Role, int] = {}

    def number_of(role: Role) -> int:
        roles[numbers.setdefault(role, len(roles))] = role
        return numbers[role]

    answer = np.where(form.is_digit(problems.answer), _DIGIT, problems.answer)
    answer[:, : form.sign_slots] = form.vocabulary["-"] if form.signed else 0
    parts = []
    for marks, roles_of in (
        (np.where(problems.prompt < form.base, _DIGIT, problems.prompt), _of_prompt),
        (answer, _of_answer),
    ):
        kinds, kind = np.unique(marks, axis=0, return_inverse=True)
        rows = [list(map(number_of, roles_of(form, row))) for row in kinds.tolist()]
        parts.append(np.array(rows, np.int32)[kind.ravel()])
    return Problems(*parts)


def _of_prompt(form: Format, marks: list[int]) -> list[Role]:
    """They stand before <eoi>, at 0."""
    if form.bare:
        return [((-1, i), string.ascii_lowercase[i]) for i in range(len(marks))]
    roles: list[Role] = []
    for part, (mark, run) in enumerate(itertools.groupby(marks)):
        count, letter = len(list(run)), string.ascii_lowercase[part // 2]
        if mark == _DIGIT:
            roles += _of_digits((-1, part), letter, count, highest_first=form.highest_first)
        else:
            roles += [((-1, part, i), form.vocabulary.names[mark]) for i in range(count)]
    return roles


def _of_answer(form: Format, marks: list[int]) -> list[Role]:
    letter, roles = "c" if len(form.operand_widths) < 3 else "answer", list[Role]()
    for mark, run in itertools.groupby(marks):
        count, token = len(list(run)), form.vocabulary.names[mark]
        if mark == _DIGIT:
            roles += _of_digits((2,), letter, count, highest_first=form.answer_highest_first)
        else:
            part, label = (1, "sign") if token == "-" else (3 if token == EOS else 4, token)
            roles += [((part, i), label) for i in range(count)]
    return roles


def _of_digits(
    part: tuple[int, ...], letter: str, count: int, *, highest_first: bool
) -> list[Role]:
    places = range(count, 0, -1) if highest_first else range(1, count + 1)
    return [((*part, -place if highest_first else place), f"{letter}{place}") for place in places]
