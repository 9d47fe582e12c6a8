"""Sets JAX up on first use, never at import, and compiles with the options that it needs."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib

# This jaxlib gives wrong numbers from some fused reductions on a CPU; fusing only products is safe.
_MISCOMPILING_JAXLIB = "0.10."
_ONLY_FUSE_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}

# Tuning a Triton kernel for each product more than doubles the time to compile. Merging products
# that share an input costs passes over memory, to join and split them.
_FOR_GPU = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_dot_merger_threshold_mb": 0}

_MATMUL_PRECISION = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


def cpu_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def initialize() -> None:
    """Asks for one CPU device a core and a compilation cache, unless the user has chosen."""
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        # Too late if the program has already used JAX; it then keeps the devices that it has.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_count())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError, RuntimeError):
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arithjax"
            cache.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))


def on_cpu() -> bool:
    initialize()
    return jax.default_backend() == "cpu"


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, guarded against miscompilation. Everything in arithjax compiles through it."""
    return jax.jit(function, compiler_options=_compiler_options() or None, **options)


def precision(name: str) -> contextlib.AbstractContextManager[Any]:
    """Sets the precision of the matrix products that are traced inside."""
    return jax.default_matmul_precision(_MATMUL_PRECISION[name])


def _compiler_options() -> dict[str, Any]:
    if on_cpu():
        return _ONLY_FUSE_PRODUCTS if jaxlib.__version__.startswith(_MISCOMPILING_JAXLIB) else {}
    wanted = _FOR_GPU if jax.default_backend() == "gpu" else {}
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
