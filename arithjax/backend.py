"""Sets JAX up on first use, never at import, and compiles with the settings that it needs."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jaxlib

from arithjax import compilation_cache, host
from arithjax.collector import collector_paused
from arithjax.errors import InputError
from arithjax.programs import Options, Program

# This jaxlib gives wrong numbers from some fused reductions on a CPU; fusing only matmuls is safe.
_MISCOMPILING_JAXLIB = "0.10."
_ONLY_FUSE_MATMULS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}

_UNOPTIMIZED = {"xla_backend_optimization_level": 0}
# The older emitters compile in half the time, in the jaxlibs that still have them. Splitting so
# little work between threads costs more than it saves.
_QUICKER = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}

# A user who sets any of these has chosen how JAX takes a GPU's memory.
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_MEMORY_CHOICES = (_PREALLOCATE, "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")

# Tuning a Triton kernel for each matmul more than doubles the time to compile. Merging matmuls
# that share an input costs passes over memory, to join and split them. Excess precision would keep
# in float32 what we store in bfloat16.
GPU_OPTIONS = {
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_dot_merger_threshold_mb": 0,
    "xla_allow_excess_precision": False,
}


class _Platforms(str):
    """A list for `jax_platforms` to which the CPU has been added, for callbacks alone."""


def initialize() -> None:
    """Asks for one CPU device a core, for GPU memory only as it is needed, and for a compilation
    cache, unless the user has chosen otherwise."""
    settings = jax.config.values
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and settings["jax_num_cpu_devices"] < 0:
        # Too late if the program has already used JAX; it then keeps the devices that it has.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", host.cpu_count())
    # JAX passes a callback's arguments through a CPU device, and streaming is a callback.
    if (platforms := settings["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", _Platforms(f"{platforms},cpu"))
    # JAX would take most of the card at once, and leave none for a notebook beside a trainer.
    if not any(os.environ.get(name) for name in _MEMORY_CHOICES):
        os.environ[_PREALLOCATE] = "false"
    compilation_cache.enable()


def platform() -> str:
    """cpu, gpu or tpu."""
    initialize()
    found, asked = jax.default_backend(), jax.config.values["jax_platforms"]
    if found == "cpu" and isinstance(asked, _Platforms):
        raise InputError(
            f"JAX_PLATFORMS is {asked.removesuffix(',cpu')}, and JAX finds no such device."
        )
    return found


def on_cpu() -> bool:
    return platform() == "cpu"


def require_cpu(purpose: str) -> None:
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise InputError(
            f"{purpose} needs JAX's CPU backend, and JAX was started without it. Add ,cpu to "
            "JAX_PLATFORMS."
        ) from error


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


def jit(function: Callable[..., Any], **options: Any) -> Program:
    """`jax.jit` under `pinned` settings, guarded against miscompilation, and with as much effort
    as the work repays. Everything in arithjax compiles through it."""
    return Program(function, Options(_compiler_options(), _quick_options()), pinned, **options)


def eval_shape(function: Callable[..., Any], *arguments: Any) -> Any:
    with pinned(), collector_paused():
        return jax.eval_shape(function, *arguments)


def _compiler_options() -> dict[str, Any]:
    if on_cpu():
        return _ONLY_FUSE_MATMULS if jaxlib.__version__.startswith(_MISCOMPILING_JAXLIB) else {}
    return _allowed(GPU_OPTIONS) if platform() == "gpu" else {}


def _quick_options() -> dict[str, Any] | None:
    """None on an accelerator, and where the user has chosen an effort for all programs."""
    chosen = jax.config.values.get("jax_disable_most_optimizations")
    if chosen or not on_cpu() or not _allowed(_UNOPTIMIZED):
        return None
    return _compiler_options() | _UNOPTIMIZED | _allowed(_QUICKER)


def _allowed(options: dict[str, Any]) -> dict[str, Any]:
    chosen = os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in options.items() if name not in chosen and _accepts(name, x)}


@functools.cache
def _accepts(option: str, value: Any) -> bool:
    """XLA's options come and go between releases, and an unknown one is an error."""
    try:
        jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
