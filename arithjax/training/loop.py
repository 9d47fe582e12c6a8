"""The outer loop. The host sees only the end of each chunk of steps, where it logs and saves."""

import contextlib
import functools
import resource
import statistics
import time
from collections.abc import Sequence

from arithjax.ensemble import cluster
from arithjax.ensemble.sharding import SeedSharding
from arithjax.errors import Interrupted
from arithjax.models.functions import Params
from arithjax.training import capacity, checks, dashboards
from arithjax.training.disk import disk_bytes, require_disk
from arithjax.training.ensemble import Ensemble
from arithjax.training.logbook import Logbook
from arithjax.training.machine import MachineSettings
from arithjax.training.progress import Progress, describe_graft, describe_problems, say
from arithjax.training.saver import Saver
from arithjax.training.signals import end_on_sigterm, stop_requests
from arithjax.training.step import TrainState, program_of
from arithjax.training.writer import RunWriter

# How long a signal can wait for an answer, and how much work a kill can lose.
CHUNK_SECONDS = 5
SAVE_SECONDS = 600
# Each run holds its lock open, and perhaps TensorBoard's file; saving needs some more.
_FILES_A_RUN, _SPARE_FILES = 2, 160

_SHOWN = {"loss": "loss", **{f"{x}_accuracy": x for x in ("train", "held_out", "test")}}


def train_runs(writers: Sequence[RunWriter], machine: MachineSettings, label: str = "") -> None:
    """Trains what is unfinished. Runs that can share a program and a step train together. With a
    `label`, progress takes one line."""
    end_on_sigterm()
    cluster.require_one_job(
        workdir=[x.directory.path for x in writers], config=[x.config.to_dict() for x in writers]
    )
    dashboards.require_installed(machine)
    groups: dict[object, list[RunWriter]] = {}
    for writer in writers:
        if not writer.finished:
            config, trainer = writer.config, writer.trainer
            code = (trainer.rule_digest, trainer.metrics_digest) if len(writers) > 1 else None
            key = program_of(config), code, len(config.seeds), writer.start
            groups.setdefault(key, []).append(writer)
        elif machine.progress and cluster.is_leader():
            say(f"{label or writer.directory.path} is already trained.")
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = int(-cluster.largest(-max((open_files - _SPARE_FILES) // _FILES_A_RUN, 1))[0])
    for group in groups.values():
        for first in range(0, len(group), most):
            with contextlib.ExitStack() as stack:
                _Training(group[first : first + most], machine, label, stack).run()


class _Training:
    def __init__(
        self,
        writers: list[RunWriter],
        machine: MachineSettings,
        label: str,
        stack: contextlib.ExitStack,
    ) -> None:
        # Clipping is compiled in if any run clips; the others' limit is infinite.
        lead = max(writers, key=lambda writer: writer.config.optimizer.clip_norm is not None)
        self._writers, self._config, self._start = writers, lead.config, lead.start
        self._checkpoint_steps = {step for step in lead.checkpoint_steps if step > lead.start}
        trainer, seeds = lead.trainer, sum(len(writer.config.seeds) for writer in writers)
        precision = checks.require_precision(lead.config.train.precision)
        sharding = capacity.plan_sharding(trainer, seeds, machine)
        checks.require_sound(trainer.network, trainer.data.held_out)
        if not self._start:
            trainer.network.require_inputs()
        saves = len(self._checkpoint_steps) + 1
        disk = sum(disk_bytes(trainer, writer.config, saves) for writer in writers)
        restored = [writer.restore() for writer in writers if self._start]

        self._logbooks: list[Logbook] = []
        cluster.on_leader(lambda: self._claim(disk, machine, stack))
        shown = machine.progress and cluster.is_leader()
        if shown and not label:
            self._announce(sharding, precision, disk)
        configs, leaked = zip(*((x.config, x.lineage.leaked) for x in writers), strict=True)
        self._ensemble = Ensemble(configs, trainer, sharding, leaked)
        self._progress = Progress(self._start, self._config.total_steps, shown=shown, label=label)
        stack.callback(self._progress.close)
        with self._progress.compiling():
            self._ensemble.compile_ahead(self._start, self._config.total_steps)
            self._load(restored)
            self._ensemble.warm_up(self._start)
        # Until here a signal loses nothing, and so need not wait.
        self._signals = stack.enter_context(stop_requests())
        self._saver = stack.enter_context(
            Saver(capacity.save_backlog(trainer, seeds) * len(writers))
        )

    def _load(self, restored: list[tuple[Params, TrainState]]) -> None:
        if restored:
            params, states = zip(*restored, strict=True)
            self._ensemble.load(params, self._start, states)
            return
        pairs = zip(self._writers, self._ensemble.initial_params(), strict=True)
        self._ensemble.load([w.graft.over(own) if w.graft else own for w, own in pairs])

    def run(self) -> None:
        step, total, every = self._start, self._config.total_steps, self._config.eval.every
        if step == 0:
            self._log(step)
        elif step == total:
            self._log_the_end()
        self._save(step)
        length, tuned_from = 1, self._ensemble.quick_steps
        while step < total:
            next_checkpoint = min(later for later in self._checkpoint_steps if later > step)
            stop = min(step + length, next_checkpoint, (step // every + 1) * every)
            if step < tuned_from:
                stop = min(stop, tuned_from)
            elif step == tuned_from > self._start:
                with self._progress.compiling():
                    self._ensemble.warm_up(step)
            began = time.monotonic()
            self._ensemble.advance(step, stop)
            now = time.monotonic()
            seconds, unsaved, signal_number = cluster.largest(
                now - began, now - self._saved_at, max(self._signals, default=0)
            )
            self._progress.advance(stop - step, seconds)
            step, length = stop, int((stop - step) * CHUNK_SECONDS / seconds) + 1

            if step % every == 0 or step == total:
                self._log(step)
            for writer in self._writers if signal_number else ():
                writer.checkpoint_steps.add(step)
            if step == next_checkpoint or unsaved > SAVE_SECONDS or signal_number:
                self._save(step)
            cluster.on_leader(self._saver.finish if signal_number else self._check_writing)
            if signal_number:
                raise Interrupted(self._how_to_go_on(step), int(signal_number))
        cluster.on_leader(self._saver.finish)
        # One that came during the last save must still stop a sweep, in every process.
        if signal_number := cluster.largest(max(self._signals, default=0))[0]:
            self._signals.append(int(signal_number))

    def _check_writing(self) -> None:
        self._saver.check()
        for writer in self._writers:
            writer.lock.require_held()

    def _how_to_go_on(self, step: int) -> str:
        total = self._config.total_steps
        message = f"Saved a checkpoint at step {step:,} of {total:,}. Run the same command to go on"
        if step < total and self._writers[0].may_change_length(step):
            message += f", or add --config.train.steps={step} to end the run here"
        return f"{message}."

    def _announce(self, sharding: SeedSharding, precision: str, disk: int) -> None:
        first, *others = self._writers
        more = f" and {len(others)} more" if others else ""
        parameters = capacity.size_in_bytes(first.trainer.network.shapes) // 4
        say(
            f"{'Resuming' if self._start else 'Training'} {first.directory.path}{more}"
            f": {sharding.size} seed(s) of {parameters:,} parameters, for "
            f"{first.config.task.name}, on {len(sharding.devices)} x "
            f"{sharding.devices[0].device_kind}, by {first.trainer.traced_loss[0]} in {precision}, "
            f"up to {capacity.readable_size(disk)} of disk."
        )
        if note := describe_problems(first.config, first.lineage.leaked):
            say(note)
        if not self._start and (fresh := first.lineage.fresh) is not None:
            say(describe_graft(fresh))

    def _claim(self, disk: int, machine: MachineSettings, stack: contextlib.ExitStack) -> None:
        require_disk(self._writers[0].directory.path, disk)
        for writer in self._writers:
            writer.claim(stack)
            self._logbooks.append(Logbook(writer, dashboards.opened(writer, machine, stack)))

    def _log(self, step: int) -> None:
        metrics = self._ensemble.evaluate(step), self._ensemble.measure(step)

        def record() -> None:
            pairs = zip(self._logbooks, *metrics, strict=True)
            rows = [row for logbook, *values in pairs for row in logbook.record(step, *values)]
            values = {
                label: [r.value for r in rows if r.metric == name] for name, label in _SHOWN.items()
            }
            self._progress.show({label: statistics.fmean(v) for label, v in values.items() if v})

        cluster.on_leader(record)

    def _log_the_end(self) -> None:
        """For runs that are ended at the step at which they were stopped."""
        metrics = self._ensemble.evaluate(self._start), self._ensemble.measure(self._start)

        def record() -> None:
            by_run = zip(self._writers, self._logbooks, *metrics, strict=True)
            for writer, logbook, values, further in by_run:
                if self._start not in writer.directory.metrics.table()["step"].to_numpy():
                    # The last gradient is not saved.
                    del values["gradient_norm"]
                    logbook.record(self._start, values, further)

        cluster.on_leader(record)

    def _save(self, step: int) -> None:
        ensemble = self._ensemble
        weights = ensemble.frozen, ensemble.states(), ensemble.evaluated(step)
        for writer, frozen, state, evaluated in zip(self._writers, *weights, strict=True):
            save = functools.partial(writer.save, step, frozen, state, evaluated)
            cluster.on_leader(functools.partial(self._saver.submit, save))
        self._saved_at = time.monotonic()
