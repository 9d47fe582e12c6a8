"""What a user sees while a run trains."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from arithjax import backend
from arithjax.config.schema import Config
from arithjax.tasks.file_source import files_of, problems_in
from arithjax.tasks.spelling import shown

_MOMENT_SECONDS = 0.5
_LONG_WAIT_SECONDS = 20 * 60
# In a log file, a bar that redraws every second is noise.
_LOG_INTERVAL_SECONDS = 60


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def readable_time(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3_600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def describe_problems(config: Config, leaked: NDArray[np.bool_]) -> str:
    """How many of the files' problems repeat, and how many test problems are trained on."""
    notes, counts = [], leaked.sum(axis=1)
    for path in files_of(config.data).values():
        prompt = problems_in(path, config.task).prompt
        repeats = len(prompt) - len(set(map(bytes, prompt)))
        notes.append(f"{path} has {len(prompt):,} problems, of which {repeats:,} are repeats.")
    if counts.any():
        notes.append(
            f"{'Up to ' if np.ptp(counts) else ''}{counts.max():,} of {leaked.shape[1]:,} test "
            "problems are also trained on, and held-out scores leave them out."
        )
    return " ".join(notes)


def describe_graft(fresh: Mapping[str, list[Any]]) -> str:
    parts = [", ".join(fresh["weights"])] if fresh["weights"] else []
    if tokens := fresh["tokens"]:
        parts.append(f"the tokens {shown(tuple(tokens))}")
    if positions := fresh["positions"]:
        parts.append(f"positions {positions[0]} to {positions[-1]}")
    return f"Copied from init.run. Starting fresh: {'; '.join(parts) or 'nothing'}."


class Progress:
    def __init__(self, start: int, total: int, *, shown: bool, label: str = "") -> None:
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            desc=label,
            initial=start,
            total=total,
            unit="step",
            disable=not shown,
            miniters=1,
            mininterval=0.2 if live else _LOG_INTERVAL_SECONDS,
            maxinterval=_LOG_INTERVAL_SECONDS,
            smoothing=0.1,
            bar_format="{l_bar}{bar}| {n:,}/{total:,} [{elapsed}, {remaining} left{postfix}]",
        )
        self._forecast_due = shown and not label

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Says so if the block takes more than a moment, and leaves it out of the forecast."""
        if self._bar.disable:
            yield
            return
        before, began = self._bar.postfix or "", time.time()
        timer = threading.Timer(_MOMENT_SECONDS, self._bar.set_postfix_str, ["compiling"])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self._bar.last_print_t += time.time() - began
            self._bar.set_postfix_str(before, refresh=self._bar.postfix == "compiling")

    def advance(self, steps: int, seconds: float) -> None:
        self._bar.update(steps)
        # Shorter chunks are mostly overhead, and would overstate the wait.
        if self._forecast_due and seconds > 1.5:
            self._forecast_due = False
            left = (self._bar.total - self._bar.n) * seconds / steps
            note = f"About {readable_time(left)} to go."
            if left > _LONG_WAIT_SECONDS and backend.on_cpu():
                note += " On a CPU, adding ,quick to a preset trains a small version in minutes."
            say(note)

    def show(self, means: Mapping[str, float]) -> None:
        self._bar.set_postfix(
            {name: f"{value:.3g}" for name, value in means.items()}, refresh=False
        )

    def close(self) -> None:
        self._bar.close()
