import gc
import importlib.metadata
import os
import shutil
import sys
from pathlib import Path

import hypothesis
import pytest

CACHE = Path(__file__).parents[1] / ".pytest_cache"
# Compiling is most of the suite's time. The `optimized` fixture compiles as users do.
QUICK_EMITTERS = importlib.metadata.version("jaxlib").startswith("0.10.")
XLA_FLAGS = ["--xla_cpu_parallel_codegen_split_count=1", os.environ.get("XLA_FLAGS", "")]
XLA_FLAGS += ["--xla_cpu_use_fusion_emitters=false"] * QUICK_EMITTERS

# Or every process that a test starts would spend seconds on compiling its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Set before jax is imported, and inherited by the processes that tests start.
os.environ |= {
    "JAX_NUM_CPU_DEVICES": "2",
    # On a GPU, test processes share its memory, and matmuls would default to TF32.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    # XLA's GPU compiler is loaded at JAX's first use, which can be while tests are collected.
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "XLA_FLAGS": " ".join(XLA_FLAGS),
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
}

# Tracing makes millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(200_000, 20, 100)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Linux gives a process 65,530 memory maps. Each program takes hundreds, and XLA crashes when
    they run out."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def optimized(monkeypatch):
    import jax

    from arithjax import backend

    if QUICK_EMITTERS:
        options = backend._compiler_options() | {"xla_cpu_use_fusion_emitters": True}
        monkeypatch.setattr(backend, "_compiler_options", lambda: options)
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


def _trained(factory, spec, overrides=None):
    from helpers import train

    return train(spec, factory.mktemp("run"), overrides)


@pytest.fixture(scope="session")
def ar(tmp_path_factory):
    return _trained(tmp_path_factory, "c2:ar,tiny")


@pytest.fixture(scope="session")
def mdm(tmp_path_factory):
    return _trained(tmp_path_factory, "c2_resampled:mdm,tiny")


@pytest.fixture(scope="session")
def collatz(tmp_path_factory):
    return _trained(tmp_path_factory, "collatz:tiny")


@pytest.fixture
def ar_copy(ar, tmp_path):
    """The directory of a finished run that a test may change."""
    return shutil.copytree(ar.path, tmp_path / "copy")
