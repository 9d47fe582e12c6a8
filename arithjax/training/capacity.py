"""How much memory and disk a run needs, and how many seeds fit on a device."""

import math
import shutil
from pathlib import Path
from typing import Any

import jax
import psutil

from arithjax import backend
from arithjax.errors import InputError, StorageError
from arithjax.training import cluster, paths
from arithjax.training.ensemble import Ensemble
from arithjax.training.learner import Learner
from arithjax.training.machine import Machine

_USABLE_SHARE = 0.7
# Log-spaced checkpoints start with about ten at once. A signal waits for those still unwritten.
_MOST_UNWRITTEN, _UNWRITTEN_SHARE = 12, 0.1


def size_in_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def readable_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def state_bytes(learner: Learner) -> int:
    """One seed's weights, and the optimizer's two moments for those that train."""
    trainable, _ = paths.split(learner.shapes, learner.config.init.freeze)
    return size_in_bytes(learner.shapes) + 2 * size_in_bytes(trainable)


def working_bytes(learner: Learner) -> int:
    """An estimate of what one seed's step or evaluation needs beyond its state."""
    config = learner.config

    def kept_for_gradient(params: Any) -> Any:
        key = jax.random.key(0)
        batch = learner.source.draw(key, config.train.batch_size)
        return jax.vjp(lambda params: learner.objective.loss(params, batch, key), params)[1]

    kept = size_in_bytes(jax.eval_shape(kept_for_gradient, learner.shapes))
    # Evaluation keeps nothing for a gradient: about one layer's activations are alive at a time.
    evaluated = 2 * config.eval.size / config.train.batch_size / (2 * config.model.n_layers)
    return int(kept * max(2, evaluated)) + size_in_bytes(learner.shapes)


def device_bytes() -> float:
    if backend.on_cpu():
        return _USABLE_SHARE * psutil.virtual_memory().total / jax.local_device_count()
    return _USABLE_SHARE * (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8e9)


def plan_ensemble(learner: Learner, size: int, machine: Machine) -> Ensemble:
    """The widest layout that fits."""
    budget = machine.memory_gb * 1e9 if machine.memory_gb else device_bytes()
    (budget,) = cluster.largest(budget)
    # A stretch's input and output are both alive for a moment.
    held, working = 2 * state_bytes(learner), working_bytes(learner)
    if held + working > budget:
        raise InputError(
            f"One seed needs about {readable_size(held + working)}, and a device has "
            f"{readable_size(budget)}. Lower train.batch_size, eval.size or the model's size, "
            "or raise memory_gb."
        )
    if size * held > psutil.virtual_memory().total:
        raise InputError(
            f"{size:,} seeds need {readable_size(size * held)} of host memory to be saved, and "
            f"there is {readable_size(psutil.virtual_memory().total)}. Use fewer seeds a run."
        )
    wanted = machine.seeds_at_once or (1 if backend.on_cpu() else size)
    at_once = min(wanted, int(budget // (held + working)))
    most_held = int((budget - at_once * working) // held)
    return Ensemble.over(size, jax.devices(), most_held=most_held, most_at_once=at_once)


def save_backlog(learner: Learner, seeds: int) -> int:
    """How many saves may wait in host memory. On a CPU, writing needs the cores that train."""
    fitting = _UNWRITTEN_SHARE * psutil.virtual_memory().total // (seeds * state_bytes(learner))
    return 0 if backend.on_cpu() else min(int(fitting), _MOST_UNWRITTEN)


def disk_bytes(learner: Learner, seeds: int, checkpoints: int) -> int:
    """The most that is still to be written: two resume states are kept while a third is saved."""
    config = learner.config
    metrics = 3 * 40 * (config.total_steps // config.eval.every + 2)
    return seeds * (
        checkpoints * size_in_bytes(learner.shapes) + 3 * state_bytes(learner) + metrics
    )


def require_disk(path: Path, needed: int) -> None:
    free = shutil.disk_usage(
        next(folder for folder in (path, *path.parents) if folder.exists())
    ).free
    if needed > free:
        raise StorageError(
            f"{path} needs about {readable_size(needed)} of disk, and {readable_size(free)} is "
            "free. Free some, or lower checkpoint.per_decade."
        )
