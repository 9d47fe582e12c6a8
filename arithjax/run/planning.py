"""Decides how many problems and seeds one call of a query takes, so that it fits the memory."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from arithjax import backend
from arithjax.ensemble import memory
from arithjax.ensemble.sharding import SeedSharding, Vectorized
from arithjax.errors import InputError
from arithjax.training.capacity import readable_size
from arithjax.training.machine import MachineSettings

# Only a few sizes of batch are used, so that few programs are compiled.
_SMALL_BATCH = 32
_LARGE_BATCH = 512
# A query on at most this many problems takes batches of one.
FEW_PROBLEMS = 4
_MOST_SEEDS_AT_ONCE = 32
# This many bytes are assumed to be free, since measuring memory takes longer than a small call.
_ALWAYS_FREE_BYTES = 2**26
# A CPU's core gains no speed from a batch that needs more bytes than this.
_ENOUGH_BYTES_FOR_A_CORE = 2**29


class Plan(NamedTuple):
    """A program, and how many problems each of its calls takes."""

    program: Vectorized
    problems: int


def sharding_for(seeds: int) -> SeedSharding:
    """Returns the most parallel sharding of a run's seeds. Any narrower one splits the arrays in
    the same way, so the weights need no new split."""
    if backend.on_cpu():
        return SeedSharding.on_cores(seeds, jax.local_device_count())
    devices = jax.local_devices()
    return SeedSharding.over(seeds, devices, most_held=seeds, most_at_once=_MOST_SEEDS_AT_ONCE)


def batch_size_for(count: int, most: int) -> int:
    """Returns the size of batch to try first for `count` problems: a power of two up to `most`."""
    if count <= FEW_PROBLEMS:
        return 1
    size = _SMALL_BATCH if count <= _LARGE_BATCH // 2 else _LARGE_BATCH
    return min(size, _floor_power_of_two(most))


def within_memory(
    vectorize: Callable[[SeedSharding], Vectorized],
    working_bytes: Callable[[Plan], int],
    sharding: SeedSharding,
    problems: int,
    machine: MachineSettings,
) -> Plan:
    """Returns a plan that fits. It takes fewer problems if it must, and then fewer seeds.

    Args:
      working_bytes: compiles a plan, and returns the bytes that one call needs on a device.
    """
    if machine.seeds_at_once and machine.seeds_at_once < sharding.at_once:
        sharding = sharding.with_at_once(machine.seeds_at_once)
    plan = Plan(vectorize(sharding), problems)
    while True:
        sharding = plan.program.sharding
        bytes_per_call = working_bytes(plan)
        needed = bytes_per_call * sharding.threads
        budget = _budget(needed, sharding, machine)
        budget_ratio = needed / budget
        if backend.on_cpu() and plan.problems > 1:
            budget_ratio = max(budget_ratio, bytes_per_call / _ENOUGH_BYTES_FOR_A_CORE)
        if budget_ratio <= 1:
            return plan
        if plan.problems > 1:
            plan = plan._replace(problems=_floor_power_of_two(plan.problems / budget_ratio))
        elif (narrower := sharding.narrowed(budget_ratio)) != sharding:
            plan = plan._replace(program=vectorize(narrower))
        else:
            raise InputError(
                f"This needs {readable_size(needed)} of memory for a single seed, and "
                f"{readable_size(budget)} can be used. Free some memory, or raise memory_gb. If "
                "this is an analysis with the option `size`, lowering that may help."
            )


def _budget(needed: int, sharding: SeedSharding, machine: MachineSettings) -> float:
    if machine.memory_gb:
        return machine.memory_gb * 1e9
    if needed <= _ALWAYS_FREE_BYTES:
        return _ALWAYS_FREE_BYTES
    if backend.on_cpu():
        return max(memory.usable_on_host(), _ALWAYS_FREE_BYTES)
    return max(min(map(memory.usable_on, sharding.devices)), _ALWAYS_FREE_BYTES)


def _floor_power_of_two(most: float) -> int:
    """Returns the largest power of two up to `most`, or 1."""
    return 1 << (max(int(most), 1).bit_length() - 1)
