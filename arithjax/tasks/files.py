"""Problem files: text with a problem a line, CSV and TSV, and JSON Lines."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from arithjax.errors import InputError
from arithjax.tasks.parsing import DELIMITERS, JSON_LINES, TOP, Row, at, parse

MAX_BYTES = 500_000_000


@dataclass(frozen=True, eq=False)
class ProblemFile:
    """A file's rows, from `read_problems`. A task reads and checks them when they are used."""

    path: Path
    header: list[str]
    rows: list[Row]
    comments: Sequence[Row] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} problems from {self.path}>"

    def column(self, name: str) -> list[str]:
        """Empty cells, if there is no such column."""
        if self.header.count(name) > 1:
            raise InputError(f"{self.path} has more than one column named {name}.")
        place = self.header.index(name) if name in self.header else None
        return ["" if place is None else cells[place] for _, cells in self.rows]

    def error(self, index: int, cause: str) -> InputError:
        return at(self.path, self.rows[index][0], cause)

    def lacks(self, columns: str, task: str) -> InputError:
        found = ", ".join(filter(None, self.header))
        return InputError(f"{self.path} needs the columns {columns} for {task}, and has {found}.")

    @contextlib.contextmanager
    def blaming(self, index: int) -> Iterator[None]:
        """Gives an error the line of that row."""
        try:
            yield
        except InputError as error:
            raise self.error(index, str(error)) from None


def read_problems(path: str | os.PathLike[str]) -> ProblemFile:
    """Reads a file of problems. docs/problems.md has the formats.

    Args:
      path: text with a problem a line (`12+34=46`); CSV or TSV with a column for each operand, or
        `prompt`, and perhaps `answer`; or JSON Lines with those keys. At most 500 MB.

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
    with _opened(path) as opened:
        text = opened.read()
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV, or with a problem a line.")
    if not (file := ProblemFile(path, *parse(path, text))):
        raise InputError(f"{path} holds no problems.")
    return file


def read_set(path: Path, most: int) -> ProblemFile:
    """`read_problems`, but a file with more than `most` is refused before much of it is read."""
    with _opened(path) as file:
        filled = filter(re.compile(r"[^#\w]*\w").match, file)
        too_many = next(itertools.islice(filled, most + TOP, None), None)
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


def table_text(header: Sequence[str], rows: Iterable[Sequence[Any]], suffix: str) -> str:
    if suffix in JSON_LINES:
        return "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    if suffix not in DELIMITERS:
        raise InputError(f"A problem file ends in .txt, .csv, .tsv or .jsonl, not {suffix!r}.")
    text = io.StringIO()
    csv.writer(text, delimiter=DELIMITERS[suffix], lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
