import os

import jax
import numpy as np
import pytest
from jaxlib import xla_client

from arithjax import ArithjaxError, backend


def test_the_reduction_that_jaxlib_0_10_miscompiles_comes_out_right(optimized):
    generator = np.random.default_rng(0)
    x, m = generator.normal(size=(32769, 3)), generator.normal(size=(3, 3))
    matrix = m.astype(np.float32)
    ours = backend.jit(jax.vmap(lambda v: ((matrix @ v) ** 2).sum()))(x.astype(np.float32))
    np.testing.assert_allclose(ours, ((x @ m.T) ** 2).sum(axis=1), rtol=1e-3, atol=1e-5)


def test_gpu_options_yield_to_the_user_and_to_an_xla_that_lacks_them(monkeypatch):
    wanted = backend.GPU_OPTIONS
    monkeypatch.setattr(backend, "GPU_OPTIONS", wanted | {"xla_gpu_since_removed": True})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setenv("XLA_FLAGS", "")
    assert backend._compiler_options() == wanted
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert list(backend._compiler_options()) == [name for name in wanted if "triton" not in name]


@pytest.fixture
def only_cuda():
    """As after JAX_PLATFORMS=cuda, but the devices that JAX has started stay."""
    before = jax.devices() and jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cuda")
    yield
    jax.config.update("jax_platforms", before)


def test_the_cpu_is_added_for_callbacks_and_never_stands_in_for_a_gpu(only_cuda, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert (backend.platform(), jax.config.values["jax_platforms"]) == ("gpu", "cuda,cpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    with pytest.raises(ArithjaxError, match="JAX_PLATFORMS is cuda, and JAX finds no such"):
        backend.platform()


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, {"preallocate": False}),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, {"preallocate": True}),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, {"memory_fraction": 0.5}),
        ({"XLA_CLIENT_MEM_FRACTION": ".5"}, {"memory_fraction": 0.5}),
    ],
)
def test_gpu_memory_is_preallocated_only_on_request(chosen, expected, monkeypatch):
    others = {name: value for name, value in os.environ.items() if "_CLIENT_" not in name}
    monkeypatch.setattr(os, "environ", others | chosen)
    backend.initialize()
    options = xla_client.generate_pjrt_gpu_plugin_options()
    assert {x: options[x] for x in ("preallocate", "memory_fraction") if x in options} == expected
