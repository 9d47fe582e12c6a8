"""Names each token by what it stands for, such as "a2" for the tens digit of a."""

import functools
import itertools
import string

import numpy as np

from arithjax.tasks.base import Role
from arithjax.tasks.integers.format import Format
from arithjax.tasks.tokens import EOS, Problems, Vocabulary

_DIGIT = -1


def of_problems(
    form: Format, vocabulary: Vocabulary, problems: Problems
) -> tuple[list[list[Role]], list[list[Role]]]:
    prompt = np.where(problems.prompt < form.base, _DIGIT, problems.prompt)
    answer = np.where(form.is_digit(problems.answer), _DIGIT, problems.answer)
    answer[:, : form.sign_slots] = form.vocabulary["-"] if form.signed else 0
    of_prompt, of_answer = (
        functools.cache(functools.partial(x, form, vocabulary.names))
        for x in (_of_prompt, _of_answer)
    )
    return [of_prompt(tuple(x)) for x in prompt.tolist()], [
        of_answer(tuple(x)) for x in answer.tolist()
    ]


def _of_prompt(form: Format, names: tuple[str, ...], marks: tuple[int, ...]) -> list[Role]:
    if form.bare:
        return [((-1, i), string.ascii_lowercase[i]) for i in range(len(marks))]
    roles: list[Role] = []
    for part, (mark, run) in enumerate(itertools.groupby(marks)):
        count, letter = len(list(run)), string.ascii_lowercase[part // 2]
        if mark == _DIGIT:
            roles += _of_digits((-1, part), letter, count, highest_first=form.highest_first)
        else:
            roles += [((-1, part, i), names[mark]) for i in range(count)]
    return roles


def _of_answer(form: Format, names: tuple[str, ...], marks: tuple[int, ...]) -> list[Role]:
    letter, roles = "c" if len(form.operand_widths) < 3 else "answer", list[Role]()
    for mark, run in itertools.groupby(marks):
        count, token = len(list(run)), names[mark]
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
