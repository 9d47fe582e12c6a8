import jax
import pytest
from helpers import assert_same, trainer

from arithjax import backend
from arithjax.objectives.masking import draw_masks
from arithjax.randomness import Purpose, key_for

SETTINGS = {
    "jax_threefry_partitionable": False,
    "jax_enable_x64": True,
    "jax_default_prng_impl": "rbg",
    "jax_random_seed_offset": 5,
    "jax_numpy_dtype_promotion": "strict",
}


@pytest.mark.parametrize("spec", ["c2_resampled:mdm,tiny", "collatz:tiny"])
def test_no_setting_of_jaxs_changes_a_draw(spec):
    one = trainer(spec)

    def draws():
        def of_seed(seed):
            masks = draw_masks(key_for(seed, Purpose.MASKS), (11, 8), "count").masked
            return (
                one.data.source.fixed_set(key_for(seed, Purpose.DATA), 128),
                one.data.epoch(seed, 2),
                one.network.init(key_for(seed, Purpose.WEIGHTS)),
                masks,
            )

        return jax.device_get(
            (backend.jit(of_seed)(3), one.config.task.source(one.config.data).held_out)
        )

    expected, before = draws(), {name: jax.config.values[name] for name in SETTINGS}
    try:
        for name, value in SETTINGS.items():
            jax.config.update(name, value)
        assert_same(draws(), expected)
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
