"""Joins the processes of a multi-host job, and keeps them in step. One process needs no joining."""

import concurrent.futures
import hashlib
import os
import re
import signal
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils

from arithjax import backend
from arithjax.errors import ArithjaxError, InputError

_POLL_SECONDS = 1


def join(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins the other processes of a job. On a cluster that JAX knows, it needs no arguments."""
    backend.initialize()
    # That service would take SIGTERM for itself, and let training go on.
    jax.config.update("jax_enable_preemption_service", False)
    others = _others(coordinator, processes, process_id)
    hint = "" if coordinator else " To train this process on its own, pass --no-distributed."
    print(f"Waiting up to 5 minutes for {others}.{hint}", file=sys.stderr, flush=True)
    # Python's own handler would not run until the wait was over.
    on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        jax.distributed.initialize(coordinator, processes, process_id, slurm_gpus())
    except ValueError as error:
        raise InputError(
            f"Cannot join the other processes: {error} Give --coordinator, --processes and "
            "--process-id."
        ) from error
    finally:
        signal.signal(signal.SIGINT, on_ctrl_c)


def _others(coordinator: str | None, processes: int | None, process_id: int | None) -> str:
    env = os.environ
    if coordinator and processes:
        return (
            f"the other {processes - 1} of {processes} processes to meet process {process_id} "
            f"at {coordinator}"
        )
    if tasks := int(env.get("SLURM_STEP_NUM_TASKS", 0)):
        return (
            f"the other {tasks - 1} of the {tasks} tasks of Slurm job "
            f"{env.get('SLURM_JOB_ID', '?')}, on {env.get('SLURM_STEP_NODELIST', 'its nodes')}"
        )
    return f"the hosts {_pod_hosts()}" if _pod_hosts() else "this job's other processes"


def _pod_hosts() -> str:
    return os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES", "")


def detected() -> bool:
    """Whether this is one of several tasks that `srun` started, or a host of a GKE TPU pod."""
    # Under `srun --pty` the other tasks' shells have exited. A job that is started from that
    # shell inherits the variable, but not the terminal.
    interactive = "SLURM_PTY_PORT" in os.environ and psutil.Process().terminal()
    tasks = 1 if interactive else int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
    return tasks > 1 or "," in _pod_hosts()


def require_one_job(**facts: object) -> None:
    """Refuses processes that share their devices, unless they are joined and agree on the
    `facts`. Only the first one writes, so the others' work would be mixed into its runs."""
    count = jax.process_count()
    if count == 1:
        return
    # The hosts of a TPU pod see one another's devices even unjoined.
    if not jax.distributed.is_initialized():
        raise InputError(
            f"This job has {count} hosts, which have not been joined. Pass --distributed, or in "
            "Python call jax.distributed.initialize() first."
        )
    for name, fact in facts.items():
        own = np.frombuffer(hashlib.sha256(repr(fact).encode()).digest(), np.uint8)
        if (multihost_utils.process_allgather(own) != own).any():
            raise InputError(
                f"These {count} processes are joined, but differ in their {name}. To train each on "
                "its own, pass --no-distributed, and no --coordinator."
            )


def slurm_gpus() -> list[int] | None:
    """This task's share of the GPUs that it sees. JAX alone takes the one numbered as the task."""
    env = os.environ
    if "SLURM_LOCALID" not in env or env.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    listed = env.get("CUDA_VISIBLE_DEVICES") or env.get("ROCR_VISIBLE_DEVICES")
    if not (visible := len(listed.split(",")) if listed else int(env.get("SLURM_GPUS_ON_NODE", 0))):
        return None
    # Such as "4(x2),3": two nodes with four tasks, and one with three.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", "1"))
    by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    tasks, task = by_node[int(env.get("SLURM_NODEID", 0))], int(env["SLURM_LOCALID"])
    # Where Slurm has dealt the GPUs out itself, a task sees only its own.
    dealt = visible < max(tasks, int(env.get("SLURM_GPUS_ON_NODE", 0)))
    if dealt or "SLURM_GPUS_PER_TASK" in env or "gpu" in env.get("SLURM_TRES_PER_TASK", ""):
        return list(range(visible))
    # JAX wants equally many in every process.
    return list(range(task * (visible // tasks), (task + 1) * (visible // tasks)))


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
    except Exception as error:
        failure = error
    if largest(failure is not None)[0]:
        raise failure or ArithjaxError("Process 0 stopped; its message says why.")


def on_leader_at_length(action: Callable[[], object]) -> None:
    """`on_leader`, for work that would outlast a collective's or JAX's shutdown's time limit."""
    if jax.process_count() == 1:
        action()
        return
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        work = pool.submit(action if is_leader() else lambda: None)
        while largest(not work.done())[0]:
            time.sleep(_POLL_SECONDS)
        on_leader(work.result)
