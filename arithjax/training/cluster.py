"""Joins the processes of a multi-host job, and keeps them in step. One process needs no joining."""

import os
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from arithjax import backend
from arithjax.errors import ArithjaxError


def join(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins the other processes of a job. Under Slurm or on a TPU pod it needs no arguments."""
    backend.initialize()
    jax.distributed.initialize(coordinator, processes, process_id)


def detected() -> bool:
    """Whether this is one of several tasks that `srun` started, or a host of a TPU pod."""
    slurm_tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
    return slurm_tasks > 1 or "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")


def is_leader() -> bool:
    return jax.process_index() == 0


def largest(*values: float) -> list[float]:
    """Each value's maximum over the processes, so that all decide alike."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(axis=0).tolist()


def on_leader(action: Callable[[], object]) -> None:
    """Acts in the first process alone. The others wait for it, and fail if it fails."""
    failure = None
    try:
        if is_leader():
            action()
    except ArithjaxError as error:
        failure = error
    if largest(failure is not None)[0]:
        raise failure or ArithjaxError("Process 0 stopped; its message says why.")
