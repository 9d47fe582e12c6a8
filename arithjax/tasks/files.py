"""Problem files: text with a problem a line, CSV and TSV, and JSON Lines."""

import contextlib
import functools
import inspect
import io
import itertools
import json
import os
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from arithjax.errors import InputError
from arithjax.tasks.base import Task
from arithjax.tasks.format import Operands
from arithjax.tasks.numerals import read_integer
from arithjax.tasks.parsing import ANSWER, DELIMITERS, JSON_LINES, TOP, Row, at, parse

MAX_BYTES = 500_000_000

_OPERATOR_COLUMNS = ("op", "operator", "operation", "symbol")
# Other ways to write a task's symbol.
_SPELLINGS = {
    "+": ("add", "addition", "plus", "sum"),
    "-": ("\N{MINUS SIGN}", "sub", "subtract", "subtraction", "minus"),
    "*": ("\N{MULTIPLICATION SIGN}", "x", "mul", "multiply", "multiplication", "times"),
    "/": ("\N{DIVISION SIGN}", "div", "divide", "division"),
}


class ProblemFile:
    """A file's problems, from `read_problems`. They are checked against a task when used."""

    def __init__(
        self, path: Path, header: list[str], rows: list[Row], symbols: dict[str, int] | None = None
    ) -> None:
        self.path, self._header, self._rows, self._symbols = path, header, rows, symbols or {}
        if not rows:
            raise InputError(f"{path} holds no problems.")
        self._column = functools.cache(self._read_column)
        for name in {"a", "b", ANSWER}.intersection(header):
            self._column(name)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} problems from {self.path}>"

    def operands(self, task: Task) -> list[Operands]:
        """Each problem's, once they and any answers have been checked."""
        names, ranges = self._operand_names(task), task.operands()
        self._require_operator(task, names)
        places = list(map(self._header.index, names))

        def written(index: int) -> list[str]:
            return [self._rows[index][1][place] for place in places]

        for name, allowed in zip(names, ranges, strict=True):
            for index, number in enumerate(self._column(name)):
                if number is None or number not in allowed:
                    found = "is missing" if number is None else f"= {number} is out of range"
                    cause = f"{name} {found}: {task.name} takes {allowed[0]} to {allowed[-1]}."
                    too_large = number is not None and number > allowed[-1]
                    raise self._error(
                        index, cause + (task.how_to_fit(written(index)) if too_large else "")
                    )
        problems = list(zip(*map(self._column, names), strict=True))
        for index, answer in enumerate(self._column(ANSWER) if ANSWER in self._header else ()):
            if answer is not None and answer != task.answer(*problems[index]):
                try:
                    task.check_answer(
                        self._rows[index][1][self._header.index(ANSWER)], written(index)
                    )
                except InputError as error:
                    raise self._error(index, str(error)) from None
        return problems

    def _require_operator(self, task: Task, operands: list[str]) -> None:
        """A column that is named for it, or that holds symbols between the operands."""
        symbol, places = task.symbol or ",", sorted(map(self._header.index, operands))
        own = {"", symbol, task.name, vars(task).get("operation"), *_SPELLINGS.get(symbol, ())}
        for place, name in enumerate(self._header):
            between = places[0] < place < places[-1]
            if name in operands or not (between or name in _OPERATOR_COLUMNS):
                continue
            for index, (_, cells) in enumerate(self._rows):
                # A spreadsheet keeps "+" from being a formula by an apostrophe.
                cell = cells[place].lstrip("'").casefold()
                if cell not in own and (name in _OPERATOR_COLUMNS or cell in _SPELLINGS):
                    raise self._error(index, f"{task.name} has {symbol!r}, not {cells[place]!r}.")

    def _operand_names(self, task: Task) -> list[str]:
        count = len(task.operands())
        letters = list(string.ascii_lowercase[:count])
        for symbol, index in self._symbols.items():
            if symbol not in (task.symbol or ",", ",", ""):
                raise self._error(index, f"{task.name} has {task.symbol or ','!r}, not {symbol!r}.")
        if self._symbols and len(self._header) != count + 1:
            raise self._error(0, f"{task.name} takes {count} operand(s) a problem.")
        own = [name.casefold() for name in inspect.signature(task.answer).parameters][:count]
        for names in own, letters:
            if len(names) == count and set(names) <= set(self._header):
                return names
        wanted = " or ".join(dict.fromkeys(", ".join(x) for x in (letters, own) if len(x) == count))
        raise InputError(
            f"{self.path} needs the columns {wanted} for {task.name}, and has "
            f"{', '.join(filter(None, self._header))}."
        )

    def _read_column(self, name: str) -> list[int | None]:
        if self._header.count(name) > 1:
            raise InputError(f"{self.path} has more than one column named {name}.")
        place, numbers = self._header.index(name), list[int | None]()
        try:
            for _, cells in self._rows:
                numbers.append(read_integer(cells[place]) if cells[place] else None)
        except InputError as error:
            raise self._error(len(numbers), str(error)) from None
        return numbers

    def _error(self, index: int, cause: str) -> InputError:
        return at(self.path, self._rows[index][0], cause)


def read_problems(path: str | os.PathLike[str]) -> ProblemFile:
    """Reads a file of problems. docs/problems.md has the formats.

    Args:
      path: text with a problem a line (`12+34=46`); CSV or TSV with a column for each operand and
        perhaps `answer`; or JSON Lines with those keys. At most 500 MB.

    Returns:
      The problems, which every method of a `Run` takes, and `analyze` as `problems=`. `len` counts
      them.

    Example:
      >>> from pathlib import Path
      >>> _ = Path("sums.txt").write_text("12+34=46\\n7+8\\n")
      >>> run.predict(arithjax.read_problems("sums.txt")).shape
      (2, 2)
    """
    path = Path(path).expanduser()
    with _opened(path) as file:
        text = file.read()
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV, or with a problem a line.")
    return ProblemFile(path, *parse(path, text))


def read_set(path: Path, most: int) -> ProblemFile:
    """`read_problems`, but a file with more than `most` is refused before much of it is read."""
    with _opened(path) as file:
        numbered = filter(re.compile(r"[^#\d]*\d").match, file)
        too_many = next(itertools.islice(numbered, most + TOP, None), None)
    if too_many or len(listed := read_problems(path)) > most:
        raise InputError(
            f"{path} has more than the {most:,} problems that a set takes. Give a sample of them."
        )
    return listed


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB.")
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            with io.TextIOWrapper(file, encoding, "replace", newline="") as text:
                yield text
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def as_text(task: Task, problems: Sequence[Operands], suffix: str) -> str:
    """The file of that ending which `read_problems` reads back."""
    names = [*string.ascii_lowercase[: len(task.operands())], ANSWER]
    rows = ((*operands, int(task.answer(*operands))) for operands in problems)
    if suffix in DELIMITERS:
        lines = (DELIMITERS[suffix].join(map(str, row)) for row in itertools.chain([names], rows))
    elif suffix in JSON_LINES:
        lines = (json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    elif suffix == ".txt":
        lines = (f"{(task.symbol or ',').join(map(str, row[:-1]))}={row[-1]}" for row in rows)
    else:
        raise InputError(f"A problem file ends in .txt, .csv, .tsv or .jsonl, not {suffix!r}.")
    return "".join(f"{line}\n" for line in lines)
