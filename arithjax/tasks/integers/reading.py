"""Integer problems as users write them: one at a time, or in a file."""

import contextlib
import dataclasses
import decimal
import inspect
import re
import string
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from arithjax.errors import InputError
from arithjax.tasks import files
from arithjax.tasks.cells import NUMERAL, read_integer
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.integers import numerals
from arithjax.tasks.integers.format import Operands
from arithjax.tasks.parsing import ANSWER, Row

if TYPE_CHECKING:
    from arithjax.tasks.integers.task import Task

# The settings of shipped tasks that decide how long a number can be.
_LENGTH_SETTINGS = ("test_digits", "digits", "max_n", "modulus")
_OPERATOR_COLUMNS = ("op", "operator", "operation", "symbol")
# Other ways to write a task's symbol.
_SPELLINGS = {
    "+": ("add", "addition", "plus", "sum"),
    "-": ("\N{MINUS SIGN}", "sub", "subtract", "subtraction", "minus"),
    "*": ("\N{MULTIPLICATION SIGN}", "x", "mul", "multiply", "multiplication", "times"),
    "/": ("\N{DIVISION SIGN}", "div", "divide", "division"),
}


def parse(task: "Task", problem: str | int | Iterable[int]) -> Operands:
    form, separator, answer = task.format, task.symbol or ",", ""
    if isinstance(problem, str):
        text, _, answer = problem.strip().strip("$").partition("=")
        words = [word.strip() for word in text.split(separator)]
    else:
        given = problem if isinstance(problem, Iterable) else [problem]
        # Decimal writes an integer of any length, where `str` has a limit.
        words = [str(decimal.Decimal(n) if type(n) is int else n).strip() for n in given]
    if len(words) != len(form.operand_widths) or not all(re.fullmatch(r"\d+", x) for x in words):
        example = separator.join(str(values[-1]) for values in task.operands())
        raise InputError(f"Cannot read {problem!r}: write decimal numbers, as in {example!r}.")
    operands = tuple(map(read_integer, words))
    sizes = zip(operands, form.operand_widths, strict=True)
    for number, width in [*sizes, (_answer_to(task, operands), form.answer_width)]:
        if abs(number) >= task.base**width or (number < 0 and not form.signed):
            raise InputError(
                f"{problem!r} does not fit this model: {number} cannot be written in "
                f"{width} digits of base {task.base}.{_how_to_fit(task, words)}"
            )
    if answer.strip():
        _check_answer(task, answer.strip(), words)
    return operands


def read_file(task: "Task", file: ProblemFile) -> list[Operands]:
    file = file if file.header else _as_table(task, file)
    names = _operand_names(task, file)
    _require_operator(task, file, names)
    texts = [file.column(name) for name in names]
    columns = [_numbers(file, cells) for cells in texts]
    for name, allowed, numbers in zip(names, task.operands(), columns, strict=True):
        for index, number in enumerate(numbers):
            if number is None or number not in allowed:
                found = "is missing" if number is None else f"= {number} is out of range"
                cause = f"{name} {found}: {task.name} takes {allowed[0]} to {allowed[-1]}."
                if number is not None and number > allowed[-1]:
                    cause += _how_to_fit(task, [cells[index] for cells in texts])
                raise file.error(index, cause)
    problems, answers = list(zip(*columns, strict=True)), file.column(ANSWER)
    for index, answer in enumerate(_numbers(file, answers)):
        if answer is not None and answer != task.answer(*problems[index]):
            with file.blaming(index):
                _check_answer(task, answers[index], [cells[index] for cells in texts])
    return problems


def file_text(task: "Task", problems: Sequence[Operands], suffix: str) -> str:
    if suffix == ".txt":
        return "".join(f"{task.problem_text(x)}={task.answer_text(x)}\n" for x in problems)
    names = [*string.ascii_lowercase[: len(task.operands())], ANSWER]
    return files.table_text(names, ((*x, int(task.answer(*x))) for x in problems), suffix)


def _as_table(task: "Task", file: ProblemFile) -> ProblemFile:
    """Of a file with a problem a line."""
    count, own, rows = len(task.operands()), task.symbol or ",", list[Row]()
    for index, (number, (line,)) in enumerate(file.rows):
        problem, _, answer = line.partition("#")[0].strip('$ \t"').partition("=")
        parts = NUMERAL.split(problem.rstrip())
        if parts[0] or parts[-1] or len(parts) == 1:
            raise file.error(index, f"cannot read {line[:60]!r} as a problem such as 12+34=46.")
        for symbol in map(str.strip, parts[2:-1:2]):
            if symbol not in (own, ",", ""):
                raise file.error(index, f"{task.name} has {own!r}, not {symbol!r}.")
        if len(parts[1::2]) != count:
            raise file.error(index, f"{task.name} takes {count} operand(s) a problem.")
        rows.append((number, [*parts[1::2], answer.strip()]))
    return ProblemFile(file.path, [*string.ascii_lowercase[:count], ANSWER], rows)


def _operand_names(task: "Task", file: ProblemFile) -> list[str]:
    count = len(task.operands())
    letters = list(string.ascii_lowercase[:count])
    own = [name.casefold() for name in inspect.signature(task.answer).parameters][:count]
    for names in own, letters:
        if len(names) == count and set(names) <= set(file.header):
            return names
    wanted = " or ".join(dict.fromkeys(", ".join(x) for x in (letters, own) if len(x) == count))
    raise file.lacks(wanted, task.name)


def _require_operator(task: "Task", file: ProblemFile, operands: list[str]) -> None:
    """A column that is named for it, or that holds symbols between the operands."""
    symbol, places = task.symbol or ",", sorted(map(file.header.index, operands))
    own = {"", symbol, task.name, vars(task).get("operation"), *_SPELLINGS.get(symbol, ())}
    for place, name in enumerate(file.header):
        between = places[0] < place < places[-1]
        if name in operands or not (between or name in _OPERATOR_COLUMNS):
            continue
        for index, (_, cells) in enumerate(file.rows):
            # A spreadsheet keeps "+" from being a formula by an apostrophe.
            cell = cells[place].lstrip("'").casefold()
            if cell not in own and (name in _OPERATOR_COLUMNS or cell in _SPELLINGS):
                raise file.error(index, f"{task.name} has {symbol!r}, not {cells[place]!r}.")


def _numbers(file: ProblemFile, cells: list[str]) -> list[int | None]:
    numbers = list[int | None]()
    try:
        for cell in cells:
            numbers.append(read_integer(cell) if cell else None)
    except InputError as error:
        raise file.error(len(numbers), str(error)) from None
    return numbers


def _answer_to(task: "Task", operands: Operands) -> int:
    """A problem outside the task's ranges is allowed, if it has an answer."""
    try:
        return int(task.answer(*operands))
    except Exception as error:
        if task.is_own_problem(operands):
            raise
        spans = " and ".join(f"{values[0]} to {values[-1]}" for values in task.operands())
        raise InputError(
            f"{task.name} has no answer for {operands} ({error}): its operands are {spans}."
        ) from error


def _check_answer(task: "Task", text: str, written: Sequence[str]) -> None:
    """Refuses a wrong answer to the operands that are `written` so."""

    def answer_to(operands: Sequence[int]) -> int | None:
        with contextlib.suppress(InputError):
            return _answer_to(task, tuple(operands))
        return None

    numerals.check_answer(text, written, answer_to, task.base)


def _how_to_fit(task: "Task", written: Sequence[str]) -> str:
    """The likely remedy for operands that are too large."""
    in_base = tuple(
        x for text in written if (x := numerals.read_in_base(text, task.base)) is not None
    )
    if task.is_own_problem(in_base):
        return numerals.as_decimal(task.base)
    named = [field.name for field in dataclasses.fields(task) if field.name in _LENGTH_SETTINGS]
    setting = min(named, key=_LENGTH_SETTINGS.index, default=None)
    return f" That takes a run with a larger task.{setting}." if setting else ""
