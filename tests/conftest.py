import gc
import hashlib
import importlib.metadata
import os
import shutil
import sys
from pathlib import Path

import filelock
import hypothesis
import pytest

CACHE = Path(__file__).parents[1] / ".pytest_cache"
# Compiling is most of the suite's time. Two fixtures below compile as users do.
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
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.02",
}

# Tracing makes millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(200_000, 20, 100)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_wait_for_the_disk():
    """Only a power cut could tell. The processes that tests start do sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Linux gives a process 65,530 memory maps. Each program takes hundreds, and XLA crashes when
    they run out."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def as_users_compile(monkeypatch):
    """Quick or tuned, by the work. Programs that earlier tests have made stay as they are."""
    import jax

    from arithjax import backend

    if QUICK_EMITTERS:
        tuned = backend._compiler_options() | {"xla_cpu_use_fusion_emitters": True}
        monkeypatch.setattr(backend, "_compiler_options", lambda: tuned)
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    # The options of a quick program overrule these.
    monkeypatch.setenv("XLA_FLAGS", "")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def optimized(as_users_compile, monkeypatch):
    """Every program is tuned."""
    monkeypatch.setattr("arithjax.backend._quick_options", lambda: None)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives a copy of a run that is trained once, by whichever worker asks first."""
    from helpers import train

    import arithjax

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def trained(spec, overrides=None):
        folder = shared / hashlib.sha256(repr((spec, overrides)).encode()).hexdigest()[:12]
        with filelock.FileLock(f"{folder}.lock"):
            train(spec, folder, overrides)
        return arithjax.load(shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "run"))

    return trained


@pytest.fixture(scope="session")
def ar(trained):
    return trained("c2:ar,tiny")


@pytest.fixture(scope="session")
def mdm(trained):
    return trained("c2_resampled:mdm,tiny")


@pytest.fixture(scope="session")
def collatz(trained):
    return trained("collatz:tiny")


@pytest.fixture(scope="session")
def coupled(trained):
    return trained("length:coupled,tiny")


@pytest.fixture
def ar_copy(ar, tmp_path):
    """The directory of a finished run that a test may change."""
    return shutil.copytree(ar.path, tmp_path / "copy")
