import jax
import numpy as np

from arithjax.ensemble.sharding import SeedSharding


def test_a_function_may_close_over_an_empty_array():
    nothing, weights = np.zeros((1, 0), np.int32), np.arange(3.0, dtype=np.float32)

    def repeat(count):
        x = count * weights
        return jax.lax.fori_loop(0, count, lambda _, y: y + y[nothing].sum() + weights, x)

    sharding = SeedSharding.over(2, jax.devices(), most_held=1, most_at_once=1)
    found = sharding.gather(sharding.vectorize(repeat)(sharding.spread(np.int32([1, 2]))))
    assert found.tolist() == [[0, 2, 4], [0, 4, 8]]
