"""Compiles for an H100 with XLA's real GPU compiler, on a machine without one, and estimates."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies

from arithjax import backend
from arithjax.benchmark import hlo
from arithjax.config import Config
from arithjax.ensemble.sharding import SeedSharding
from arithjax.errors import InputError
from arithjax.training.step import Trainer

# The H100 SXM, in the terms of XLA's device description.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 81_000 * 2**20,
    "memory_bandwidth": 3_352_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
# What the card sustains: a launch, a copy, and a large matmul at each precision.
LAUNCH_SECONDS, BYTES_A_SECOND = 2e-6, 3e12
FLOPS = {"float32": 45e12, "tf32": 250e12, "bfloat16": 500e12}


def device(capability: tuple[int, int] = (9, 0)) -> Any:
    """A device to compile for. Call this before JAX's first use."""
    if importlib.util.find_spec("jax_cuda13_plugin") is None:
        raise InputError(
            "Compiling for an H100 needs XLA's GPU compiler: with Python 3.12 or later, pip "
            "install 'arithjax[h100]' in an environment of its own. `make h100` does that."
        )
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    version = "cuda_compute_capability {{ major: {} minor: {} }}".format(*capability)
    description = (
        'platform_name: "CUDA" device_description_str: "H100" '
        f"gpu_device_info {{ {card} {version} }} "
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }"
    )
    return topologies.get_topology_desc(
        platform="cuda", target_config=description, topology="1x1x1"
    ).devices[0]


def compile_for(
    card: Any, function: Callable[..., Any], seeds: int, own: Any, shared: Any = ()
) -> Any:
    """`function` of one seed's `own` shapes, for all seeds at once, as it would be on `card`."""
    sharding = SeedSharding.over(seeds, [card], most_held=seeds, most_at_once=seeds)

    on_card = jax.sharding.make_single_device_sharding(card)

    def placed(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=on_card)

    first, *rest = jax.tree.map(lambda x: placed((seeds, *x.shape), x.dtype), own)
    program = jax.jit(
        sharding.program(function), donate_argnums=0, compiler_options=backend.GPU_OPTIONS
    )
    with backend.pinned():
        return program.lower(
            first, rest, jax.tree.map(lambda x: placed(x.shape, x.dtype), shared)
        ).compile()


def compile_step(config: Config, card: Any) -> Any:
    trainer, bound = Trainer(config, "gpu"), jax.ShapeDtypeStruct((), "int32")
    return compile_for(card, trainer.advance, len(config.seeds), trainer.shapes, (bound, bound))


def estimate(compiled: Any, precision: str) -> dict[str, float]:
    """Each kernel costs a launch, and the longer of its traffic and its arithmetic."""
    launches, memory = hlo.step_launches(compiled.as_text()), compiled.memory_analysis()
    seconds = sum(
        LAUNCH_SECONDS + max(x.traffic / BYTES_A_SECOND, x.flops / FLOPS[precision])
        for x in launches
    )
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "kernels": len(launches),
        "inner loops": sum(launch.opcode == "while" for launch in launches),
        "MB moved": round(sum(launch.traffic for launch in launches) / 1e6),
        "GB of memory": (held + memory.temp_size_in_bytes) / 1e9,
        "estimated ms a step": 1e3 * seconds,
    }
