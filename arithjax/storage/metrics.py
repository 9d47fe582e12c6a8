"""metrics.csv: one row for each seed, step and metric, appended as training goes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from arithjax.errors import StorageError
from arithjax.storage.files import write_file, writing


class Row(NamedTuple):
    seed: int
    step: int
    metric: str
    value: float


_HEADER = ",".join(Row._fields)


@dataclass(frozen=True)
class MetricsFile:
    path: Path

    def rows(self) -> list[Row]:
        try:
            text = self.path.read_text("utf-8-sig", errors="replace") if self.path.exists() else ""
        except OSError as error:
            raise StorageError(f"{self.path} cannot be read: {error.strerror}.") from error
        # What follows the last newline is a write in progress, or one that was cut short.
        lines = text.split("\n")[:-1]
        if lines and lines[0] != _HEADER:
            raise StorageError(f"{self.path} is damaged: line 1 should be {_HEADER!r}.")
        return [self._parse(line, n) for n, line in enumerate(lines[1:], 2) if line.strip()]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows(), columns=Row._fields)

    def append(self, rows: Iterable[Row]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(_text(rows))
            file.flush()
            os.fsync(file.fileno())

    def keep_before(self, step: int) -> None:
        """Drops the rows that training will write again."""
        write_file(self.path, f"{_HEADER}\n{_text(row for row in self.rows() if row.step < step)}")

    def _parse(self, line: str, number: int) -> Row:
        try:
            seed, step, metric, value = line.split(",")
            return Row(int(seed), int(step), metric, float(value))
        except ValueError:
            raise StorageError(f"{self.path} is damaged at line {number}.") from None


def _text(rows: Iterable[Row]) -> str:
    return "".join(f"{seed},{step},{metric},{value:.9g}\n" for seed, step, metric, value in rows)
