"""A loss that is summed over slices of the batch is the loss of the whole batch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_close, draw, loss_of, random_params, trainer

from arithjax import backend
from arithjax.models.hooks import Hooks
from arithjax.models.network import BoundModel
from arithjax.objectives.slices import sum_over_slices

POINTS = np.arange(1, 7, dtype=np.float32).reshape(3, 2)


def cubes(scale):
    """Returns the sum of (2 * scale * point) ** 3, which is 3,528 * scale ** 3."""
    shared = 2 * scale
    return sum_over_slices(lambda index: ((shared * jnp.asarray(POINTS)[index]) ** 3).sum(), 3)


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        (cubes, 3528 * 2**3),
        (jax.grad(cubes), 3528 * 3 * 2**2),
        (jax.jacfwd(cubes), 3528 * 3 * 2**2),
        (jax.grad(jax.jit(cubes)), 3528 * 3 * 2**2),
        (jax.grad(jax.grad(cubes)), 3528 * 6 * 2),
        (jax.hessian(cubes), 3528 * 6 * 2),
    ],
)
def test_derivatives_of_any_order_and_mode_match_the_closed_form(derivative, expected):
    assert backend.jit(jax.vmap(derivative))(np.float32([2, 0])).tolist() == [expected, 0]


def test_the_gradient_of_a_bfloat16_input_is_summed_in_float32():
    """In bfloat16, a sum of ones stops at 256."""

    def total(value):
        return sum_over_slices(lambda index: value.astype(jnp.float32), 1000)

    assert backend.jit(jax.grad(total))(jnp.bfloat16(1)) == 1000


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ("c2:ar,tiny", {"model.dropout": 0.2}),
        ("c2:mdm,tiny", {"model.dropout": 0.2}),
        pytest.param("c2:mdm,tiny", {"objective.masking": "independent"}, marks=pytest.mark.long),
    ],
)
def test_a_batch_of_uneven_slices_gives_the_flax_models_loss_and_gradient(spec, overrides):
    overrides = overrides | {"model.d_model": 64}
    plain = trainer(spec, overrides | {"train.fast_path": False})
    params = random_params(plain.network.shapes)
    batch = draw(plain, 1001)

    def loss_and_gradient(one, path):
        paths = set()
        hooks = Hooks(key=KEY)
        loss = functools.partial(loss_of, one, batch=batch, paths=paths, hooks=hooks)
        found = backend.jit(jax.value_and_grad(loss))(params)
        assert paths == {path}
        return found

    expected = loss_and_gradient(plain, "the Flax model")
    # The GPU's kernel does not slice. With this many rows, it folds the MLP's norm into the MLP.
    for platform in "cpu", "gpu":
        one = trainer(spec, overrides, platform)
        assert_close(loss_and_gradient(one, "the table kernel"), expected)


@pytest.mark.parametrize("objective", ["ar", "mdm"])
def test_a_sliced_loss_weighs_its_problems_as_the_flax_model_does(objective):
    """The logged held-out loss gives each problem a weight, which slicing must keep."""

    def loss_of_first(fast_path):
        one = trainer(f"c2:{objective},tiny", {"model.d_model": 64, "train.fast_path": fast_path})
        model = BoundModel(one.network, random_params(one.network.shapes))
        batch = draw(one, 1001).take(np.arange(1001) % 300)
        return backend.jit(lambda: one.config.objective.loss_of_first(model, batch, KEY, 300))()

    assert_close(loss_of_first(True), loss_of_first(False))


@pytest.mark.parametrize("objective", ["ar", "mdm"])
def test_slicing_cuts_a_full_batchs_memory_to_under_a_third(objective):
    one = trainer(f"c2:{objective}")
    batch = jax.device_put(one.data.held_out.take(slice(1600)))

    def scratch_bytes(sliced):
        gradient = jax.grad(lambda params: one.loss(params, batch, 0, 0, sliced=sliced))
        compiled = backend.jit(gradient).lower(one.network.shapes).executable(tuned=True)
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(True) < scratch_bytes(False) / 3
