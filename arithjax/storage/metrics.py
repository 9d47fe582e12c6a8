"""metrics.csv: one row for each seed, step and metric, appended as training goes."""

import io
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from arithjax.errors import StorageError
from arithjax.storage.files import write_file, writing

if TYPE_CHECKING:
    import pandas as pd


class LogEntry(NamedTuple):
    seed: int
    step: int
    metric: str
    value: float


_HEADER = ",".join(LogEntry._fields)
# The values that our own metrics can take. A user's loss may be negative.
BOUNDS = {
    **{f"{x}_accuracy{part}": (0, 1) for x in ("train", "held_out", "test") for part in ("", "/*")},
    **dict.fromkeys(["weight_norm", "gradient_norm"], (0, math.inf)),
}
_TYPES = LogEntry.__annotations__
# A seed's entries for a step end with one of these.
_LAST_METRICS = ("held_out_accuracy", "test_accuracy", "diverged_at")


@dataclass(frozen=True)
class MetricsFile:
    path: Path

    def table(self) -> "pd.DataFrame":
        # Imported late, since training a new run does without it.
        import pandas as pd

        try:
            text = self.path.read_text("utf-8-sig", errors="replace") if self.path.exists() else ""
        except OSError as error:
            raise StorageError(f"{self.path} cannot be read: {error.strerror}.") from error
        # What follows the last newline is a write in progress, or one that was cut short.
        text = text[: text.rfind("\n") + 1] or f"{_HEADER}\n"
        if not text.startswith(f"{_HEADER}\n"):
            raise StorageError(f"{self.path} is damaged: line 1 should be {_HEADER!r}.")
        try:
            # Python's own `float` reads back the very number that was written.
            table = pd.read_csv(io.StringIO(text), converters={"value": float}, na_filter=False)
            if isinstance(table.index, pd.RangeIndex):
                return table.astype(_TYPES)
        except (ValueError, OverflowError):
            pass
        raise StorageError(f"{self.path} is damaged at line {_first_damaged_line(text)}.")

    def gap(self, log: "pd.DataFrame", seeds: Sequence[int], steps: Sequence[int]) -> str | None:
        """Says which of `steps` is the first that `log` lacks for one of `seeds`, if any is."""
        ends = log[log["metric"].isin(_LAST_METRICS) & log["seed"].isin(seeds)]
        counts = ends.groupby("step")["seed"].nunique().reindex(steps, fill_value=0)
        if (lacking := counts.index[counts < len(seeds)]).empty:
            return None
        return f"{self.path} is missing or cut: it lacks step {lacking[0]:,}."

    def append(self, entries: Iterable[LogEntry]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(_text(entries))
            file.flush()
            os.fsync(file.fileno())

    def rewrite(self, log: "pd.DataFrame | None" = None) -> None:
        entries = () if log is None else log.itertuples(index=False)
        write_file(self.path, f"{_HEADER}\n{_text(entries)}")


def _first_damaged_line(text: str) -> int:
    for number, line in enumerate(text.splitlines()[1:], 2):
        try:
            for kind, cell in zip(_TYPES.values(), line.split(","), strict=True) if line else ():
                kind(cell)
        except ValueError:
            return number
    return 2


def _text(entries: Iterable[LogEntry]) -> str:
    return "".join(f"{seed},{step},{metric},{value!r}\n" for seed, step, metric, value in entries)
