"""Problem files: text with a problem a line, CSV and TSV, and JSON Lines."""

import csv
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

from arithjax.errors import InputError
from arithjax.tasks.base import Task
from arithjax.tasks.format import Operands
from arithjax.tasks.numerals import NUMERAL, check_answer, read_integer

MAX_BYTES = 500_000_000

# A line's number, and its cells.
Row = tuple[int, list[str]]

_ANSWER = "answer"
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
# A header stands among this many first lines.
_TOP = 50


class ProblemFile:
    """A file's problems, from `read_problems`. They are held against a task when they are used."""

    def __init__(
        self, path: Path, header: list[str], rows: list[Row], symbols: dict[str, int] | None = None
    ) -> None:
        self.path, self._header, self._rows, self._symbols = path, header, rows, symbols or {}
        if not rows:
            raise InputError(f"{path} holds no problems.")
        self._column = functools.cache(self._read_column)
        for name in {"a", "b", _ANSWER}.intersection(header):
            self._column(name)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} problems from {self.path}>"

    def operands(self, task: Task) -> list[Operands]:
        """Each problem's, once they and any answers have been checked."""
        names, ranges = self._operand_names(task), task.operands()
        for name, allowed in zip(names, ranges, strict=True):
            for index, number in enumerate(self._column(name)):
                if number is None or number not in allowed:
                    found = "is missing" if number is None else f"= {number} is out of range"
                    raise self._error(
                        index,
                        f"{name} {found}: {task.name} takes {allowed[0]} to {allowed[-1]}."
                        + task.how_to_lengthen() * (number is not None and number > allowed[-1]),
                    )
        problems = list(zip(*map(self._column, names), strict=True))
        for index, answer in enumerate(self._column(_ANSWER) if _ANSWER in self._header else ()):
            if answer is not None and answer != (true := task.answer(*problems[index])):
                try:
                    check_answer(self._rows[index][1][self._header.index(_ANSWER)], true)
                except InputError as error:
                    raise self._error(index, str(error)) from None
        return problems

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
        return _at(self.path, self._rows[index][0], cause)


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
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    text, suffix = data.decode(json.detect_encoding(data), "replace"), path.suffix.lower()
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV, or with a problem a line.")
    if suffix in _JSON_LINES or text.lstrip().startswith(("{", "[")):
        return _from_json_lines(path, text)
    if suffix in _DELIMITERS or re.search(r"(?im)(^|[,;\t])\W*(a|answer)\W*([,;\t]|$)", text[:999]):
        return _from_table(path, text)
    return _from_lines(path, text)


def as_text(task: Task, problems: Sequence[Operands], suffix: str) -> str:
    """The file of that ending which `read_problems` reads back."""
    names = [*string.ascii_lowercase[: len(task.operands())], _ANSWER]
    rows = ((*operands, int(task.answer(*operands))) for operands in problems)
    if suffix in _DELIMITERS:
        lines = (_DELIMITERS[suffix].join(map(str, row)) for row in itertools.chain([names], rows))
    elif suffix in _JSON_LINES:
        lines = (json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    elif suffix == ".txt":
        lines = (f"{(task.symbol or ',').join(map(str, row[:-1]))}={row[-1]}" for row in rows)
    else:
        raise InputError(f"A problem file ends in .txt, .csv, .tsv or .jsonl, not {suffix!r}.")
    return "".join(f"{line}\n" for line in lines)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are neither empty nor a comment."""
    stripped = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
    return ((number, line) for number, line in stripped if line and line[0] != "#")


def _from_lines(path: Path, text: str) -> ProblemFile:
    rows, symbols = list[Row](), dict[str, int]()
    for number, line in _lines(text):
        problem, _, answer = line.strip('$ \t"').partition("=")
        parts = NUMERAL.split(problem.rstrip())
        if parts[0] or parts[-1] or len(parts) == 1:
            raise _at(path, number, f"cannot read {line[:60]!r} as a problem such as 12+34=46.")
        for symbol in parts[2:-1:2] or [""]:
            symbols.setdefault(symbol.strip(), len(rows))
        rows.append((number, [*parts[1::2], answer.strip()]))
        if len(rows[-1][1]) != len(rows[0][1]):
            raise _at(path, number, f"{line[:60]!r} has not as many operands as the first problem.")
    count = len(rows[0][1]) - 1 if rows else 0
    return ProblemFile(path, [*string.ascii_lowercase[:count], _ANSWER], rows, symbols)


def _from_table(path: Path, text: str) -> ProblemFile:
    top = [line for _, line in itertools.islice(_lines(text[:100_000]), _TOP)]
    # Where semicolons divide the cells, commas can be decimal marks.
    delimiter = next((x for x in "\t;" if 2 * sum(x in line for line in top) >= len(top)), ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        rows = [row for row in stripped if any(row[1]) and not row[1][0].startswith("# ")]
    except csv.Error as error:
        raise _at(path, reader.line_num, f"{error}.") from error
    start = _header_index(path, rows[:_TOP])
    header, body = rows[start][1], []
    for number, cells in rows[start + 1 :]:
        if any(cells[len(header) :]):
            raise _at(path, number, f"there are {len(cells)} cells, and {len(header)} columns.")
        # Files that were joined repeat their header.
        if cells != header:
            body.append((number, cells + [""] * (len(header) - len(cells))))
    return ProblemFile(path, [name.casefold() for name in header], body)


def _header_index(path: Path, rows: list[Row]) -> int:
    """The row that names `a` or `answer`; or else the last without a number before the numbers."""
    for index, (_, cells) in enumerate(rows):
        if {"a", _ANSWER} & set(map(str.casefold, cells)):
            return index
    numeric = [any(NUMERAL.fullmatch(cell) for cell in cells) for _, cells in rows]
    for index, (this, following) in enumerate(itertools.pairwise(numeric)):
        if following and not this:
            return index
    raise InputError(f"{path} has no header. Name its columns, as in a,b,answer.")


def _from_json_lines(path: Path, text: str) -> ProblemFile:
    # Numbers stay text, and so exact.
    decode, records = json.JSONDecoder(parse_int=str, parse_float=str).decode, []
    for number, line in _lines(text):
        try:
            records.append((number, {k.strip().casefold(): x for k, x in decode(line).items()}))
        except (ValueError, AttributeError, RecursionError):
            raise _at(path, number, 'expected one object a line, as in {"a": 1, "b": 2}.') from None
    header = list(dict.fromkeys(key for _, record in records for key in record))

    def cells(record: dict[str, object]) -> list[str]:
        return ["" if (x := record.get(key)) is None else str(x).strip() for key in header]

    return ProblemFile(path, header, [(number, cells(record)) for number, record in records])


def _at(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line:,}: {cause}")
