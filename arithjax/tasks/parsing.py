"""From a problem file's text to its header and rows, in each format."""

import csv
import io
import itertools
import json
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from arithjax.errors import InputError
from arithjax.tasks.cells import NUMERAL

PROMPT, ANSWER = "prompt", "answer"
DELIMITERS = {".csv": ",", ".tsv": "\t"}
JSON_LINES = (".jsonl", ".ndjson")
# A header stands among this many first lines.
TOP = 50

# A line's number, and its cells.
Row = tuple[int, list[str]]

_NAMES = {"a", PROMPT, ANSWER}
_HEADER = re.compile(r"(?i)(^|[,;\t])\W*(a|prompt|answer)\W*([,;\t]|$)")
_JSON = re.compile(r'\[?\s*\{\s*"|\[\d|\[$')
_NUMBER_AND_COMMENT = re.compile(r"(-?\d[\d.]*)\s*#.*")


class Parsed(NamedTuple):
    """A file with a problem a line has no `header`, and each row's one cell is its line."""

    header: list[str]
    rows: list[Row]
    comments: Sequence[Row] = ()


def parse(path: Path, text: str) -> Parsed:
    top = [line for _, line in itertools.islice(_lines(text[:100_000]), TOP)]
    if path.suffix.lower() in JSON_LINES or (top and _JSON.match(top[0])):
        return _json_lines(path, text)
    if path.suffix.lower() in DELIMITERS or any(_is_header(x.partition("#")[0]) for x in top):
        return _table(path, text)
    lines = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
    rows: dict[bool, list[Row]] = {False: [], True: []}
    for number, line in lines:
        if line:
            rows[_is_comment(line)].append((number, [line]))
    return Parsed([], rows[False], rows[True])


def at(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line:,}: {cause}")


def _is_header(line: str) -> bool:
    """A lone "a" may be a sequence's token."""
    return bool(_HEADER.search(line) and re.search(r"[,;\t]", line))


def _is_comment(text: str) -> bool:
    """A spreadsheet's error, such as #N/A or #DIV/0!, is a bad value and no comment."""
    return text.startswith("#") and not re.match(r"#(N/A|[A-Z/0]+[!?])", text)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are neither empty nor a comment."""
    stripped = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
    return ((number, line) for number, line in stripped if line and not _is_comment(line))


def _table(path: Path, text: str) -> Parsed:
    delimiter = _delimiter(path, text[:100_000])
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        rows = [row for row in stripped if any(row[1])]
    except csv.Error as error:
        raise at(path, reader.line_num, f"{error}.") from error
    start = _header_index(path, rows[:TOP])
    header, body = _names(rows[start][1]), []
    # Only a label, such as an id, can start with "#" in a row of data.
    labelled = header[0] not in (ANSWER, *string.ascii_lowercase) and len(header) > 1
    for number, cells in rows[start + 1 :]:
        # In a table of prompts, "#" may be a token.
        if PROMPT not in header:
            if _is_comment(cells[0]) and not (labelled and _is_data(cells[1:], len(header) - 1)):
                continue
            cells = _without_comment(cells, len(header))
        if any(cells[len(header) :]):
            raise at(path, number, f"there are {len(cells)} cells, and {len(header)} columns.")
        # Files that were joined repeat their header.
        if cells[0].casefold() != header[0] or _names(cells) != header:
            body.append((number, cells + [""] * (len(header) - len(cells))))
    return Parsed(header, body)


def _delimiter(path: Path, top: str) -> str:
    """The header's, since cells may hold any of them, and commas can be decimal marks."""
    lines = [line for _, line in itertools.islice(_lines(top), TOP)]
    for line in lines:
        if _HEADER.search(line) and (own := re.findall(r"[,;\t]", line)):
            return max("\t;,", key=own.count)
    return next((x for x in "\t;" if 2 * sum(x in line for line in lines) >= len(lines)), ",")


def _names(cells: list[str]) -> list[str]:
    """NumPy writes a header as a comment. A lone "#" names a column of row numbers."""
    first, *rest = map(str.casefold, cells)
    return [first.removeprefix("#").strip() or first, *rest]


def _header_index(path: Path, rows: list[Row]) -> int:
    """The row that names `a`, `prompt` or `answer`; or else the last without a number before the
    numbers. A comment will do only if nothing else does."""
    comments = [_is_comment(cells[0]) and cells[0] != "#" for _, cells in rows]
    numeric = [any(map(NUMERAL.fullmatch, _without_comment(x, len(x)))) for _, x in rows]
    plain = [index for index, is_comment in enumerate(comments) if not is_comment]
    named = [index for index, (_, cells) in enumerate(rows) if _NAMES & set(_names(cells))]
    first_numbers = next((index for index in plain if numeric[index]), 0)
    candidates = (
        [index for index in named if index in plain][:1]
        or [i for i, j in itertools.pairwise(plain) if numeric[j] and not numeric[i]][:1]
        or [index for index in named if index < first_numbers][-1:]
        or ([first_numbers - 1] if first_numbers else [])
    )
    if not candidates:
        raise InputError(f"{path} has no header. Name its columns, as in a,b,answer.")
    return candidates[0]


def _is_data(cells: list[str], columns: int) -> bool:
    return len(cells) == columns and any(map(NUMERAL.fullmatch, cells))


def _without_comment(cells: list[str], columns: int) -> list[str]:
    """A comment follows the last column's number, and may hold the delimiter."""
    last = min(columns, len(cells)) - 1
    if "#" in cells[last] and (found := _NUMBER_AND_COMMENT.fullmatch(cells[last])):
        return [*cells[:last], found[1]]
    return cells[:columns] if "".join(cells[columns:]).startswith("#") else cells


def _json_lines(path: Path, text: str) -> Parsed:
    # Numbers stay text, and so exact.
    decode, records = json.JSONDecoder(parse_int=str, parse_float=str).decode, []
    for number, line in _lines(text):
        try:
            records.append((number, {k.strip().casefold(): x for k, x in decode(line).items()}))
        except (ValueError, AttributeError, RecursionError):
            raise at(path, number, 'expected one object a line, as in {"a": 1, "b": 2}.') from None
    header = list(dict.fromkeys(key for _, record in records for key in record))

    def cells(record: dict[str, object]) -> list[str]:
        values = (record.get(key) for key in header)
        texts = (" ".join(map(str, x)) if isinstance(x, list) else x for x in values)
        return ["" if x is None else str(x).strip() for x in texts]

    return Parsed(header, [(number, cells(record)) for number, record in records])
