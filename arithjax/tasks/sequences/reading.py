"""Problems as text in a file: a prompt a line, or the columns prompt and answer."""

from collections.abc import Sequence

from arithjax.errors import InputError
from arithjax.tasks import files
from arithjax.tasks.base import TokenTask
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.parsing import ANSWER, DELIMITERS, PROMPT, at
from arithjax.tasks.tokens import Problem

# A spreadsheet would run a cell that begins so, or drop its apostrophe.
_GUARDED = ("=", "+", "-", "@", "'")


def read_file(task: TokenTask, file: ProblemFile) -> list[Problem]:
    known = set(task.token_spec.vocabulary.names)
    if not file.header:
        for number, (line,) in file.comments:
            if known >= set(line.split()):
                cause = "this may be a comment or a prompt. Use a table with the column prompt."
                raise at(file.path, number, cause)
        prompts, answers = [line for _, (line,) in file.rows], [""] * len(file)
    elif PROMPT in file.header:
        is_guarded = file.path.suffix.lower() in DELIMITERS
        prompts, answers = (
            [_unguarded(cell, known) if is_guarded else cell for cell in file.column(name)]
            for name in (PROMPT, ANSWER)
        )
    else:
        raise file.lacks(PROMPT, task.name)
    problems = []
    for index, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        with file.blaming(index):
            problems.append(task.parse(prompt))
            if answer and answer.split() != (true := task.answer_text(problems[-1])).split():
                raise InputError(f"The answer is {true[:80]!r}, not {answer[:80]!r}.")
    return problems


def file_text(task: TokenTask, problems: Sequence[Problem], suffix: str) -> str:
    if suffix == ".txt":
        return "".join(f"{task.problem_text(problem)}\n" for problem in problems)
    rows = [[task.problem_text(problem), task.answer_text(problem)] for problem in problems]
    if suffix in DELIMITERS:
        rows = [[f"'{x}" if x.startswith(_GUARDED) else x for x in row] for row in rows]
    return files.table_text((PROMPT, ANSWER), rows, suffix)


def _unguarded(cell: str, known: set[str]) -> str:
    first = cell.partition(" ")[0]
    return (
        cell[1:] if first.startswith("'") and (first[1:] in known or first not in known) else cell
    )
