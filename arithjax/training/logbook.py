"""Turns each evaluation into rows of metrics.csv, notes on divergence, and TensorBoard events."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

from arithjax.errors import InputError
from arithjax.storage.metrics import LogEntry
from arithjax.training.progress import say
from arithjax.training.step import HEALTHY
from arithjax.training.writer import RunWriter

# These come from the steps just taken, so step 0 has none.
_OF_STEPS = ("loss", "gradient_norm")
_OF_WEIGHTS = ("held_out_loss", "weight_norm", "train_accuracy", "held_out_accuracy")


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError("TensorBoard logging needs: pip install 'arithjax[tensorboard]'")


class Logbook:
    def __init__(self, writer: RunWriter, *, tensorboard: bool) -> None:
        self._directory, self._seeds = writer.directory, writer.config.seeds
        self._lock, self._holds_out = writer.lock, writer.lineage.holds_out
        self._diverged: set[int] = set()
        self._events: Any = None
        if tensorboard:
            from tensorboardX import SummaryWriter

            folder = str(self._directory.path / "tensorboard")
            self._events = SummaryWriter(folder, purge_step=writer.start + 1 if writer.start else 0)

    def record(self, step: int, metrics: Mapping[str, Any]) -> list[LogEntry]:
        entries = list(self._entries(step, metrics))
        self._lock.require_held()
        self._directory.metrics.append(entries)
        for seed, _, metric, value in entries:
            if self._events is not None:
                self._events.add_scalar(f"{metric}/seed_{seed}", value, step)
            if metric == "diverged_at" and seed not in self._diverged:
                self._diverged.add(seed)
                say(f"Seed {seed} of {self._directory.path.name} diverged at step {value:,.0f}.")
        return entries

    def close(self) -> None:
        if self._events is not None:
            self._events.close()

    def _entries(self, step: int, metrics: Mapping[str, Any]) -> Iterator[LogEntry]:
        due = _OF_STEPS + _OF_WEIGHTS if step else _OF_WEIGHTS
        # A mixture's parts come first, since a seed's entries must end with the last that is due.
        measured = [name for name in metrics if "/" in name] + [x for x in due if x in metrics]
        for index, seed in enumerate(self._seeds):
            for name in measured if metrics["diverged_at"][index] == HEALTHY else ["diverged_at"]:
                value = metrics[name][index]
                if value.ndim and not value[1]:
                    continue
                # Nine digits hold a float32, and a step.
                exact = int(value[0]) / int(value[1]) if value.ndim else float(f"{value:.9g}")
                called = name if self._holds_out[index] else name.replace("held_out", "test", 1)
                yield LogEntry(seed, step, called, exact)
