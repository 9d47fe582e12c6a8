"""The outer loop. The host sees only the end of each stretch of steps, where it logs and saves."""

import contextlib
import functools
import statistics
import time
from collections.abc import Sequence

from arithjax.errors import Interrupted
from arithjax.models.layers import Params
from arithjax.training import capacity, cluster, paths
from arithjax.training.cohort import Cohort, fresh_state, program_of
from arithjax.training.job import Job
from arithjax.training.learner import State
from arithjax.training.logbook import Logbook, require_tensorboard
from arithjax.training.machine import Machine
from arithjax.training.progress import Progress, say
from arithjax.training.saver import Saver
from arithjax.training.signals import stop_requests

# How long a signal can wait for an answer, and how much work a kill can lose.
STRETCH_SECONDS = 5
SAVE_SECONDS = 600

_SHOWN = {"loss": "loss", "train_accuracy": "train", "held_out_accuracy": "held_out"}


def train_jobs(jobs: Sequence[Job], machine: Machine) -> None:
    """Trains what is unfinished. Runs that can share a program and a step train together."""
    if machine.tensorboard:
        require_tensorboard()
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        if not job.finished:
            groups.setdefault((program_of(job.config), job.start), []).append(job)
        elif machine.progress and cluster.is_leader():
            say(f"{job.directory.path} is already trained.")
    for group in groups.values():
        with contextlib.ExitStack() as stack:
            _Training(group, machine, stack).run()


class _Training:
    def __init__(self, jobs: list[Job], machine: Machine, stack: contextlib.ExitStack) -> None:
        # Clipping is compiled in if any run clips; the others' limit is infinite.
        lead = max(jobs, key=lambda job: job.config.optimizer.clip_norm is not None)
        self._jobs, self._config, self._start = jobs, lead.config, lead.start
        self._checkpoint_steps = {step for step in lead.checkpoint_steps if step > lead.start}
        seeds = sum(len(job.config.seeds) for job in jobs)
        ensemble = capacity.plan_ensemble(lead.learner, seeds, machine)
        disk = capacity.disk_bytes(lead.learner, seeds, len(self._checkpoint_steps) + 1)

        self._logbooks: list[Logbook] = []
        cluster.on_leader(lambda: self._claim(disk, machine, stack))
        shown = machine.progress and cluster.is_leader()
        if shown:
            say(
                f"{'Resuming' if self._start else 'Training'} {lead.directory.path}"
                + (f" and {len(jobs) - 1} more" if len(jobs) > 1 else "")
                + f": {seeds} seed(s) of {capacity.size_in_bytes(lead.learner.shapes) // 4:,} "
                f"parameters on {len(ensemble.devices)} x {ensemble.devices[0].device_kind}, "
                f"up to {capacity.readable_size(disk)} of disk."
            )
        self._signals = stack.enter_context(stop_requests())
        backlog = capacity.save_backlog(lead.learner, seeds) * len(jobs)
        self._saver = stack.enter_context(Saver(backlog))
        self._cohort = Cohort([job.config for job in jobs], lead.learner, ensemble)
        self._cohort.load(self._starting_states())
        # An empty stretch compiles the program, so that the first real one can be timed.
        self._cohort.advance(self._start, self._start)
        self._progress = Progress(self._start, self._config.total_steps, shown=shown)
        stack.callback(self._progress.close)

    def run(self) -> None:
        step, total, every = self._start, self._config.total_steps, self._config.eval.every
        if step == 0:
            self._log(step)
        self._save(step)
        length = 1
        while step < total:
            next_checkpoint = min(later for later in self._checkpoint_steps if later > step)
            stop = min(step + length, next_checkpoint, (step // every + 1) * every)
            began = time.monotonic()
            self._cohort.advance(step, stop)
            now = time.monotonic()
            seconds, unsaved, signal_number = cluster.largest(
                now - began, now - self._saved_at, max(self._signals, default=0)
            )
            self._progress.advance(stop - step, seconds)
            step, length = stop, int((stop - step) * STRETCH_SECONDS / seconds) + 1

            if step % every == 0 or step == total:
                self._log(step)
            if step == next_checkpoint or unsaved > SAVE_SECONDS or signal_number:
                self._save(step)
            cluster.on_leader(self._saver.finish if signal_number else self._saver.check)
            if signal_number:
                message = f"Saved at step {step:,} of {total:,}. Run the same command to go on."
                raise Interrupted(message, int(signal_number))
        cluster.on_leader(self._saver.finish)

    def _claim(self, disk: int, machine: Machine, stack: contextlib.ExitStack) -> None:
        capacity.require_disk(self._jobs[0].directory.path, disk)
        for job in self._jobs:
            job.claim(stack)
            logbook = Logbook(job, tensorboard=machine.tensorboard)
            self._logbooks.append(stack.enter_context(contextlib.closing(logbook)))

    def _starting_states(self) -> list[tuple[Params, State]]:
        if self._start:
            return [job.restore() for job in self._jobs]
        return [
            fresh_state(job.config, paths.merge(params, job.graft.params if job.graft else {}))
            for job, params in zip(self._jobs, self._cohort.initial_params(), strict=True)
        ]

    def _log(self, step: int) -> None:
        metrics = self._cohort.evaluate(step)

        def record() -> None:
            pairs = zip(self._logbooks, metrics, strict=True)
            rows = [row for logbook, values in pairs for row in logbook.record(step, values)]
            values = {
                label: [r.value for r in rows if r.metric == name] for name, label in _SHOWN.items()
            }
            self._progress.show({label: statistics.fmean(v) for label, v in values.items() if v})

        cluster.on_leader(record)

    def _save(self, step: int) -> None:
        saves = zip(self._jobs, self._cohort.frozen, self._cohort.states(), strict=True)
        for job, frozen, state in saves:
            save = functools.partial(job.save, step, frozen, state)
            cluster.on_leader(functools.partial(self._saver.submit, save))
        self._saved_at = time.monotonic()
