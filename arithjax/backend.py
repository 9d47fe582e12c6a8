"""Sets JAX up on first use, never at import, and compiles with the settings that it needs."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib

from arithjax import host

# This jaxlib gives wrong numbers from some fused reductions on a CPU; fusing only matmuls is safe.
_MISCOMPILING_JAXLIB = "0.10."
_ONLY_FUSE_MATMULS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}

# Tuning a Triton kernel for each matmul more than doubles the time to compile. Merging matmuls
# that share an input costs passes over memory, to join and split them. Excess precision would keep
# in float32 what we store in bfloat16.
GPU_OPTIONS = {
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_dot_merger_threshold_mb": 0,
    "xla_allow_excess_precision": False,
}


def initialize() -> None:
    """Asks for one CPU device a core and a compilation cache, unless the user has chosen."""
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        # Too late if the program has already used JAX; it then keeps the devices that it has.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", host.cpu_count())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError, RuntimeError):
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arithjax"
            cache.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))


def platform() -> str:
    """cpu, gpu or tpu."""
    initialize()
    return jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


@contextlib.contextmanager
def pinned() -> Iterator[None]:
    """Overrules the settings of JAX's that would change a draw, a dtype or a matmul's rounding.
    Some are read only when a program is lowered, so tracing under them is not enough."""
    with (
        jax.threefry_partitionable(True),
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` under `pinned` settings, guarded against miscompilation. Everything in arithjax
    compiles through it."""
    return pinned()(jax.jit(function, compiler_options=_compiler_options() or None, **options))


def eval_shape(function: Callable[..., Any], *arguments: Any) -> Any:
    with pinned():
        return jax.eval_shape(function, *arguments)


def _compiler_options() -> dict[str, Any]:
    if on_cpu():
        return _ONLY_FUSE_MATMULS if jaxlib.__version__.startswith(_MISCOMPILING_JAXLIB) else {}
    wanted = GPU_OPTIONS if platform() == "gpu" else {}
    chosen = os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in chosen and _accepts(name, x)}


@functools.cache
def _accepts(option: str, value: Any) -> bool:
    """XLA's options come and go between releases, and an unknown one is an error."""
    try:
        jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
