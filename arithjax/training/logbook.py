"""Turns each evaluation into rows of metrics.csv, and notes on divergence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from arithjax.storage.metrics import LogEntry
from arithjax.training.dashboards import Dashboard
from arithjax.training.progress import say
from arithjax.training.step import HEALTHY
from arithjax.training.writer import RunWriter

# These come from the steps just taken, so step 0 has none.
_OF_STEPS = ("loss", "gradient_norm")
_OF_WEIGHTS = ("held_out_loss", "weight_norm", "train_accuracy", "held_out_accuracy")


class Logbook:
    def __init__(self, writer: RunWriter, dashboards: Sequence[Dashboard] = ()) -> None:
        self._directory, self._seeds = writer.directory, writer.config.seeds
        self._lock, self._holds_out = writer.lock, writer.lineage.holds_out
        self._dashboards, self._diverged = dashboards, set[int]()

    def record(
        self, step: int, metrics: Mapping[str, Any], further: Mapping[str, Any] | None = None
    ) -> list[LogEntry]:
        """`further` are those of `eval.metrics`."""
        entries = list(self._entries(step, metrics, further or {}))
        self._lock.require_held()
        self._directory.metrics.append(entries)
        for dashboard in self._dashboards:
            dashboard(step, {f"{x.metric}/seed_{x.seed}": x.value for x in entries})
        for seed, _, metric, value in entries:
            if metric == "diverged_at" and seed not in self._diverged:
                self._diverged.add(seed)
                say(f"Seed {seed} of {self._directory.path.name} diverged at step {value:,.0f}.")
        return entries

    def _entries(
        self, step: int, metrics: Mapping[str, Any], further: Mapping[str, Any]
    ) -> Iterator[LogEntry]:
        due = _OF_STEPS + _OF_WEIGHTS if step else _OF_WEIGHTS
        # A seed's entries must end with the last that is due.
        measured = [name for name in metrics if "/" in name] + [x for x in due if x in metrics]
        for index, seed in enumerate(self._seeds):
            is_healthy = metrics["diverged_at"][index] == HEALTHY
            for name, values in further.items() if is_healthy else ():
                if not math.isnan(values[index]):
                    yield LogEntry(seed, step, name, float(f"{values[index]:.9g}"))
            for name in measured if is_healthy else ["diverged_at"]:
                value = metrics[name][index]
                if value.ndim and not value[1]:
                    continue
                # Nine digits hold a float32, and a step.
                exact = int(value[0]) / int(value[1]) if value.ndim else float(f"{value:.9g}")
                called = name if self._holds_out[index] else name.replace("held_out", "test", 1)
                yield LogEntry(seed, step, called, exact)
