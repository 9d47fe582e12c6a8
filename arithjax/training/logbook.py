"""Turns each evaluation into rows of metrics.csv, notes on divergence, and TensorBoard events."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

from arithjax.errors import InputError
from arithjax.storage.metrics import Row
from arithjax.training.job import Job
from arithjax.training.learner import HEALTHY
from arithjax.training.progress import say


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError("TensorBoard logging needs: pip install 'arithjax[tensorboard]'")


class Logbook:
    def __init__(self, job: Job, *, tensorboard: bool) -> None:
        self._job = job
        self._diverged: set[int] = set()
        self._events: Any = None
        if tensorboard:
            from tensorboardX import SummaryWriter

            folder = str(job.directory.path / "tensorboard")
            self._events = SummaryWriter(folder, purge_step=job.start + 1 if job.start else 0)

    def record(self, step: int, metrics: Mapping[str, Any]) -> list[Row]:
        rows = list(self._rows(step, metrics))
        self._job.directory.metrics.append(rows)
        for seed, _, metric, value in rows:
            if self._events is not None:
                self._events.add_scalar(f"{metric}/seed_{seed}", value, step)
            if metric == "diverged_at" and seed not in self._diverged:
                self._diverged.add(seed)
                say(
                    f"Seed {seed} of {self._job.directory.path.name} diverged at step {value:,.0f}."
                )
        return rows

    def close(self) -> None:
        if self._events is not None:
            self._events.close()

    def _rows(self, step: int, metrics: Mapping[str, Any]) -> Iterator[Row]:
        # The loss is a mean over the steps just taken, so step 0 has none.
        measured = ["loss"] * (step > 0) + ["train_accuracy", "held_out_accuracy"]
        for index, seed in enumerate(self._job.config.seeds):
            for name in measured if metrics["diverged_at"][index] == HEALTHY else ["diverged_at"]:
                yield Row(seed, step, name, float(metrics[name][index]))
