"""Tidy tables as CSV, which come back equal, also after a spreadsheet has saved them."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from arithjax.errors import InputError
from arithjax.tasks.cells import read_integer
from arithjax.tasks.parsing import TOP, at
from arithjax.toolkit.tables import COLUMNS, tidy

# What a spreadsheet would run.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")

_NUMBER = re.compile(r"(?i)[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|nan)")
_TRUTHS = {"true": True, "false": False}
_KNOWN_COLUMNS = (*COLUMNS, "decoder", "condition")


def to_csv(table: pd.DataFrame) -> str:
    """Text gets an apostrophe before it if it would be run, or be read as anything else."""

    def guard(cell: Any) -> Any:
        is_misread = isinstance(cell, str) and (FORMULA.match(cell) or _value(cell) != cell)
        return f"'{cell}" if is_misread else cell

    guarded = table.rename(columns=guard)
    for column in guarded.select_dtypes(exclude="number"):
        guarded[column] = guarded[column].map(guard)
    # With this line ending, the writer also quotes a cell that has a carriage return.
    ending = (
        "\r\n" if guarded.select_dtypes(exclude="number").map(_has_return).any(axis=None) else "\n"
    )
    return guarded.to_csv(index=False, float_format=_written, lineterminator=ending)


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Reads a table that `arithjax analyze`, a sweep or a study saved.

    Args:
      path: the CSV file, which a spreadsheet may have saved again.

    Returns:
      The table as it was: a feature's `-` or `01` is still that text.

    Example:
      >>> _ = arithjax.sweep("c2:ar,tiny", {"optimizer.weight_decay": [0.1]}, "runs/decay")
      >>> list(arithjax.read_table("runs/decay/sweep.csv"))[:4]
      ['seed', 'step', 'metric', 'value']
    """
    path = Path(path).expanduser()
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as a CSV table in UTF-8: {error}") from error
    header, rows = _cells(path, text)
    lines, columns = list(rows), {}
    for place, name in enumerate(header):
        cells = [row[place] if place < len(row) else "" for row in rows.values()]
        if name:
            columns[name] = _column(name, dict(zip(lines, cells, strict=True)), path)
    return tidy(pd.DataFrame(columns).astype({"value": float}))


def _cells(path: Path, text: str) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and the rows by their line."""
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines[:TOP]):
        for delimiter in ",;\t":
            if set(COLUMNS) <= set(header := _names(next(_reader([line], delimiter), []))):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{path} has more than one column named {twice[0]}.")
                return header, _rows(path, lines, start + 1, delimiter, header)
    raise InputError(f"{path} needs a header with the columns {', '.join(COLUMNS)}.")


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str, header: list[str]
) -> dict[int, list[str]]:
    reader, rows, seed = _reader(lines[start:], delimiter), {}, header.index("seed")
    try:
        for cells in reader:
            if "".join(cells[len(header) :]).strip():
                cause = f"there are {len(cells)} cells, and {len(header)} columns."
                raise at(path, start + reader.line_num, cause)
            # Files that were joined repeat their header.
            if "".join(cells).strip() and _names(cells[seed : seed + 1]) != ["seed"]:
                rows[start + reader.line_num] = cells
    except csv.Error as error:
        raise at(path, start + reader.line_num, f"{error}.") from error
    if not rows:
        raise InputError(f"{path} has no rows.")
    return rows


def _reader(lines: list[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=False)


def _names(cells: list[str]) -> list[str]:
    names = (cell[1:] if cell.startswith("'") else cell.strip() for cell in cells)
    return [name.lower() if name.lower() in _KNOWN_COLUMNS else name for name in names]


def _column(name: str, cells: dict[int, str], path: Path) -> list[Any]:
    read = {"seed": _whole, "step": _whole, "value": _number}.get(name, _value)
    values = {}
    for line, cell in cells.items():
        try:
            if cell not in values:
                values[cell] = read(cell)
        except InputError as error:
            raise at(path, line, f"under {name}, {error}") from None
    if name == "value" and all(mark in "".join(values) for mark in ".,"):
        line = next(line for line, cell in cells.items() if "," in cell)
        raise at(path, line, f"{cells[line]!r} has a comma, and other values have a point.")
    return [values[cell] for cell in cells.values()]


def _whole(cell: str) -> int:
    return read_integer(cell.strip())


def _number(cell: str) -> float:
    text = cell.strip().removeprefix("'").replace("\N{MINUS SIGN}", "-")
    if text and not _NUMBER.fullmatch(text):
        raise InputError(f"{cell[:40]!r} is not a number.")
    return float(text.replace(",", ".") or "nan")


def _value(cell: str) -> Any:
    if cell.startswith("'"):
        return cell[1:]
    if not (text := cell.strip()) or _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdecimal() else _number(text)
    return _TRUTHS.get(text.lower(), text)


def _written(number: float) -> str:
    """The shortest text that reads back as that very number."""
    return (
        np.format_float_positional(number, trim="-")
        if float(number).is_integer()
        else repr(float(number))
    )


def _has_return(cell: Any) -> bool:
    return isinstance(cell, str) and "\r" in cell
