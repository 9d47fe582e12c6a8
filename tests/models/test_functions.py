"""The functions that every path shares, which comparing one path with another cannot check."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

from arithjax import backend
from arithjax.models.functions import ACTIVATIONS


@pytest.mark.parametrize(("dtype", "rtol"), [(jnp.float32, 1e-6), (jnp.bfloat16, 2**-8)])
def test_gelu_and_its_slope_are_the_exact_ones(dtype, rtol):
    x = jnp.asarray([-1e4, *np.linspace(-8, 8, 401), 1e4], dtype)
    value, slope = backend.jit(jax.vmap(jax.value_and_grad(ACTIVATIONS["gelu"])))(x)
    assert value.dtype == dtype
    x, value, slope = (np.array(part, np.float64) for part in (x, value, slope))
    np.testing.assert_allclose(value, x * norm.cdf(x), rtol, atol=1e-6)
    np.testing.assert_allclose(slope, norm.cdf(x) + x * norm.pdf(x), rtol, atol=1e-6)
