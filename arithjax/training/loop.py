"""The outer loop. The host sees only the end of each chunk of steps, where it logs and saves."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from arithjax.ensemble import cluster
from arithjax.ensemble.sharding import SeedSharding
from arithjax.errors import Interrupted
from arithjax.models.functions import Params
from arithjax.posix import resource
from arithjax.training import capacity, checks, dashboards
from arithjax.training.disk import disk_need, peak_bytes, require_disk
from arithjax.training.ensemble import Ensemble
from arithjax.training.idle_gpu import describe_idle_gpu
from arithjax.training.logbook import Logbook
from arithjax.training.machine import MachineSettings
from arithjax.training.progress import Progress, describe_graft, describe_problems, say
from arithjax.training.saver import Saver
from arithjax.training.signals import end_on_sigterm, stop_requests
from arithjax.training.step import Trainer, TrainState, program_of
from arithjax.training.writer import RunWriter

# How long a signal can wait for an answer, and how much work a kill can lose.
CHUNK_SECONDS = 5
SAVE_SECONDS = 600
# Each run holds its lock open, and perhaps TensorBoard's file; saving needs some more.
_FILES_A_RUN, _SPARE_FILES = 2, 160
_FREE_SOME = "Free some, and run the same command to go on."

_SHOWN = {"loss": "loss", **{f"{x}_accuracy": x for x in ("train", "held_out", "test")}}

# Takes the step at which a chunk began, the step at which it ended, and its seconds.
OnChunk = Callable[[int, int, float], None]


def train_runs(
    writers: Sequence[RunWriter],
    machine: MachineSettings,
    label: str = "",
    on_chunk: OnChunk | None = None,
) -> None:
    """Trains what is unfinished. Runs that can share a program and a step train together. A
    `label` marks a run of a study, which has announced itself, and so progress takes one line."""
    end_on_sigterm()
    _require_one_job(writers)
    dashboards.require_installed(machine)
    groups = _groups(writers)
    if machine.progress and cluster.is_leader():
        unfinished = {writer for group in groups for writer in group}
        for writer in writers:
            if writer not in unfinished:
                say(f"{label or writer.directory.path} is already trained.")
    if groups and not label:
        mention_idle_gpu()
    for group in groups:
        with contextlib.ExitStack() as stack:
            _Training(group, machine, label, stack).run(on_chunk)


def require_room(writers: Sequence[RunWriter], machine: MachineSettings, folder: Path) -> None:
    """Refuses runs in `folder` that this machine cannot all finish, before any of them trains."""
    _require_one_job(writers)
    groups = _groups(writers)
    for group in groups:
        checks.require_precision(group[0].config.train.precision)
        seeds = sum(len(writer.config.seeds) for writer in group)
        capacity.plan_sharding(group[0].trainer, seeds, machine)
    cluster.on_leader(lambda: require_disk(folder, _disk_bytes(groups), _disk_remedy(writers)))


def mention_idle_gpu() -> None:
    """Says so even without progress, since the CPU may take a hundred times as long."""
    if cluster.is_leader() and (note := describe_idle_gpu()):
        say(note)


def _require_one_job(writers: Sequence[RunWriter]) -> None:
    cluster.require_one_job(
        workdir=[x.directory.path for x in writers], config=[x.config.to_dict() for x in writers]
    )


def _groups(writers: Sequence[RunWriter]) -> list[list[RunWriter]]:
    """Returns the unfinished runs, in the groups that train together."""
    alike: dict[object, list[RunWriter]] = {}
    for writer in writers:
        if not writer.finished:
            config, trainer = writer.config, writer.trainer
            code = (trainer.rule_digest, trainer.metrics_digest) if len(writers) > 1 else None
            key = program_of(config), code, len(config.seeds), writer.start
            alike.setdefault(key, []).append(writer)
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = int(-cluster.largest(-max((open_files - _SPARE_FILES) // _FILES_A_RUN, 1))[0])
    return [
        group[first : first + most]
        for group in alike.values()
        for first in range(0, len(group), most)
    ]


def _disk_bytes(groups: Sequence[Sequence[RunWriter]]) -> int:
    needs = []
    for group in groups:
        # A group's runs have the same shapes, so only one of them is traced.
        trainer = group[0].trainer
        needs.append([disk_need(trainer, writer.config, writer.start) for writer in group])
    return peak_bytes(needs)


def _disk_remedy(writers: Sequence[RunWriter]) -> str:
    """A run that has begun would refuse other checkpoint settings."""
    if any(writer.directory.exists for writer in writers):
        return _FREE_SOME
    return "Free some, or keep fewer checkpoints: see checkpoint.per_decade and checkpoint.every."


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
        disk = _disk_bytes([writers])
        restored = [writer.restore() for writer in writers if self._start]

        self._logbooks: list[Logbook] = []
        remedy = _FREE_SOME if label else _disk_remedy(writers)
        cluster.on_leader(lambda: require_disk(writers[0].directory.path, disk, remedy))
        cluster.on_leader(lambda: self._claim(machine, stack))
        shown = machine.progress and cluster.is_leader()
        if shown and not label:
            self._announce(sharding, precision, disk)
        self._progress = Progress(self._start, self._config.total_steps, shown=shown, label=label)
        stack.callback(self._progress.close)
        with self._progress.compiling():
            self._load(trainer, sharding, restored)
            # The plan rests on an estimate. The compiled programs may need more memory than that.
            working = self._ensemble.working_bytes(self._start)
            if working > capacity.working_bytes(trainer):
                narrower = capacity.plan_sharding(trainer, seeds, machine, working)
                if narrower != sharding:
                    self._load(trainer, narrower, restored)
            self._ensemble.warm_up(self._start)
        # Until here a signal loses nothing, and so need not wait.
        self._signals = stack.enter_context(stop_requests())
        self._saver = stack.enter_context(
            Saver(capacity.save_backlog(trainer, seeds) * len(writers))
        )

    def _load(
        self, trainer: Trainer, sharding: SeedSharding, restored: list[tuple[Params, TrainState]]
    ) -> None:
        """Puts the seeds on the devices, while their programs compile."""
        configs = [writer.config for writer in self._writers]
        leaked = [writer.lineage.leaked for writer in self._writers]
        self._ensemble = Ensemble(configs, trainer, sharding, leaked)
        self._ensemble.compile_ahead(self._start, self._config.total_steps)
        if restored:
            params, states = zip(*restored, strict=True)
            self._ensemble.load(params, self._start, states)
            return
        pairs = zip(self._writers, self._ensemble.initial_params(), strict=True)
        self._ensemble.load([w.graft.over(own) if w.graft else own for w, own in pairs])

    def run(self, on_chunk: OnChunk | None) -> None:
        step, total, every = self._start, self._config.total_steps, self._config.eval_every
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
            # Steps that wait for the tuned program would overstate the time of the others.
            if on_chunk and not step < tuned_from < total:
                on_chunk(step, stop, seconds)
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
            f"{first.config.task.name}, on {sharding.hardware}, "
            f"by {first.trainer.traced_loss[0]} in {precision}, "
            f"up to {capacity.readable_size(disk)} of disk."
        )
        if note := describe_problems(first.config, first.lineage.leaked):
            say(note)
        if not self._start and (fresh := first.lineage.fresh) is not None:
            say(describe_graft(fresh))

    def _claim(self, machine: MachineSettings, stack: contextlib.ExitStack) -> None:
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
