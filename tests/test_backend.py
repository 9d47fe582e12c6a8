import jax
import numpy as np

from arithjax import backend


def test_the_reduction_that_jaxlib_0_10_miscompiles_comes_out_right(optimized):
    generator = np.random.default_rng(0)
    x, m = generator.normal(size=(32769, 3)), generator.normal(size=(3, 3))
    matrix = m.astype(np.float32)
    ours = backend.jit(jax.vmap(lambda v: ((matrix @ v) ** 2).sum()))(x.astype(np.float32))
    np.testing.assert_allclose(ours, ((x @ m.T) ** 2).sum(axis=1), rtol=1e-3, atol=1e-5)
