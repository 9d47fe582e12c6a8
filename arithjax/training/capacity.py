"""How much memory a run needs, and how many seeds fit on a device."""

import math
from typing import Any

import jax

from arithjax import backend, host
from arithjax.ensemble import cluster, memory
from arithjax.ensemble.sharding import SeedSharding
from arithjax.errors import InputError
from arithjax.training.machine import MachineSettings
from arithjax.training.step import Trainer

# Log-spaced checkpoints start with about ten at once. A signal waits for those still unwritten.
_MOST_UNWRITTEN, _UNWRITTEN_SHARE = 12, 0.1


def size_in_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def readable_size(size: float) -> str:
    for unit, length in ("GB", 1e9), ("MB", 1e6):
        if size >= length:
            return f"{size / length:,.1f} {unit}"
    return f"{math.ceil(size / 1e3)} kB"


def saved_shapes(trainer: Trainer) -> Any:
    """One seed's weights, frozen ones too, and its optimizer's state."""
    carry, constants, _ = trainer.shapes
    return carry.state, constants.frozen


def working_bytes(trainer: Trainer) -> int:
    """An estimate of what one seed's step or evaluation needs beyond its state."""
    config, kept = trainer.config, size_in_bytes(trainer.traced_loss[1])
    # Evaluation keeps nothing for a gradient: about one layer's activations are alive at a time.
    depth = max((len(x.config.layer_sequence) for x in trainer.network.parts), default=1)
    at_once = min(config.eval_size, trainer.network.layout.most_at_once)
    evaluated = at_once / config.batch_size / depth
    return int(kept * max(2, evaluated)) + 2 * size_in_bytes(trainer.network.shapes)


def plan_sharding(
    trainer: Trainer, size: int, machine: MachineSettings, working: int | None = None
) -> SeedSharding:
    """Returns the widest sharding of `size` seeds that fits.

    Args:
      working: the bytes that a seed at work needs beyond its state. By default they are estimated.
    """
    # A chunk's input and output are both alive for a moment.
    held = 2 * size_in_bytes(trainer.shapes)
    working = working or working_bytes(trainer)
    budget = _budget(machine)
    if held + working > budget:
        raise InputError(
            f"One seed needs about {readable_size(held + working)}, and a device has "
            f"{readable_size(budget)} to spare. Lower train.batch_size or the model's size, free "
            "some memory, or raise memory_gb."
        )
    if size * held > host.memory_bytes():
        raise InputError(
            f"{size:,} seeds need {readable_size(size * held)} of host memory to be saved, and "
            f"there is {readable_size(host.memory_bytes())}. Use fewer seeds a run."
        )
    fitting = int(budget // (held + working))
    at_once = min(machine.seeds_at_once or (1 if backend.on_cpu() else size), fitting)
    if _is_one_cpu():
        # The cores share the memory, so only those work that have room for their seeds.
        cores = min(jax.local_device_count(), fitting // at_once)
        return SeedSharding.on_cores(size, cores, most_at_once=at_once)
    most_held = int((budget - at_once * working) // held)
    return SeedSharding.over(size, jax.devices(), most_held=most_held, most_at_once=at_once)


def _budget(machine: MachineSettings) -> float:
    """Returns the bytes to plan for on each device. A single process's CPU is one device."""
    if machine.memory_gb:
        budget = machine.memory_gb * 1e9
    elif _is_one_cpu():
        budget = memory.usable_on_host()
    elif backend.on_cpu():
        budget = memory.usable_on_host() / jax.local_device_count()
    else:
        budget = min(map(memory.usable_on, jax.local_devices()))
    # Every process must plan alike, and for the smallest.
    return -cluster.largest(-budget)[0]


def _is_one_cpu() -> bool:
    return backend.on_cpu() and jax.process_count() == 1


def save_backlog(trainer: Trainer, seeds: int) -> int:
    """How many saves may wait in host memory. On a CPU, writing needs the cores that train."""
    fitting = (
        _UNWRITTEN_SHARE * host.memory_bytes() // (seeds * size_in_bytes(saved_shapes(trainer)))
    )
    return 0 if backend.on_cpu() else min(int(fitting), _MOST_UNWRITTEN)
