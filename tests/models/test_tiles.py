"""Attention in tiles computes plain attention, and keeps no scores."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, compare_with_flax, decode, draw, loss_of, trainer

from arithjax import backend
from arithjax.benchmark import accuracy, ours
from arithjax.models.kernels import tiles
from arithjax.models.kernels.visibility import Visibility
from arithjax.models.precision import Precision


@pytest.fixture
def tile_shapes(monkeypatch):
    """Records the (queries, keys) of each attention that takes tiles."""
    shapes, attend = set(), tiles.attend

    def recorded(precision, q, k, *others):
        shapes.add((q.shape[2], k.shape[2]))
        return attend(precision, q, k, *others)

    monkeypatch.setattr(tiles, "attend", recorded)
    return shapes


@pytest.fixture
def tiny_tiles(tile_shapes, monkeypatch):
    """Short sequences take tiles too, in several blocks and groups."""
    sizes = {"FEWEST_SCORES": 0, "FEWEST_QUERIES": 2, "QUERIES_PER_BLOCK": 8, "SCORES_PER_TILE": 64}
    for name, value in sizes.items():
        monkeypatch.setattr(tiles, f"_{name}", value)
    return tile_shapes


def plain_attention(q, k, v, visible):
    scores = jnp.einsum("hcqb,hckb->hbqk", q, k) / np.sqrt(q.shape[1])
    pattern = jax.nn.softmax(jnp.where(visible[None], scores, -np.inf))
    return jnp.einsum("hbqk,hckb->hcqb", pattern, v)


@pytest.mark.parametrize(
    ("first", "queries", "keys", "causal", "padded", "platform"),
    [
        (0, 203, 203, True, False, "cpu"),
        (150, 101, 300, True, True, "gpu"),
        (0, 131, 1100, False, True, "cpu"),
    ],
)
def test_values_and_gradients_match_float64(first, queries, keys, causal, padded, platform):
    generator = np.random.default_rng(0)
    q, k, v, grad = (generator.normal(0, 2, (3, 6, n, 5)) for n in (queries, keys, keys, queries))
    positions = first + np.arange(queries)
    present = np.arange(keys)[None] >= generator.integers(100 * padded + 1, size=(5, 1))
    visible = present[:, None] & ((np.arange(keys)[None] <= positions[:, None]) | (not causal))

    def with_gradients(attend, *inputs):
        mixed, backward = jax.vjp(attend, *inputs)
        return mixed, backward(grad.astype(mixed.dtype))

    def tiled(*inputs):
        visibility = Visibility(positions, keys, causal, jnp.asarray(present) if padded else None)
        return tiles.attend(Precision("float32", platform), *inputs, visibility)

    with jax.enable_x64():
        plain = jax.jit(lambda *x: with_gradients(lambda *y: plain_attention(*y, visible), *x))
        expected = jax.device_get(plain(q, k, v))
    assert expected[0].dtype == np.float64
    found = backend.jit(lambda *x: with_gradients(tiled, *x))(q, k, v)
    assert_close(found, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ("length:rotary", {}),
        pytest.param("length:coupled", {"objective.name": "mdm"}, marks=pytest.mark.long),
        pytest.param("length:learned", {"objective.loss_span": "sequence"}, marks=pytest.mark.long),
        pytest.param(
            "collatz:scratch", {"task": {"base": 2, "max_n": 400}}, marks=pytest.mark.long
        ),
    ],
)
def test_a_tiled_model_is_the_flax_model(spec, overrides, tiny_tiles):
    deeper = overrides | {"model.n_layers": 2}
    assert compare_with_flax(f"{spec},tiny", deeper) == {"the general kernel"}
    assert max(queries for queries, _ in tiny_tiles) > 8


@pytest.mark.long
def test_tiles_in_bfloat16_stay_near_float64(tiny_tiles):
    overrides = {"model": {"n_layers": 2, "d_model": 32, "positions": "rotary"}}
    # A max_length of its own keeps other tests from getting these programs.
    config = trainer("c2:ar,tiny", overrides | {"model.max_length": 77}).config
    (found,) = accuracy.errors(config, ["bfloat16"])
    assert tiny_tiles
    assert found["passed"]
    assert found["gradient"] > 1e-3


@pytest.mark.parametrize("objective", ["ar", "mdm"])
def test_only_a_long_sequence_takes_tiles_and_keeps_nothing_quadratic(objective, tile_shapes):
    def largest_kept(length):
        overrides = {"task.length": length, "model.n_layers": 2, "objective.name": objective}
        kept = trainer("sorting:tiny", overrides).traced_loss[1]
        return max(x.size for x in jax.tree.leaves(kept))

    largest_kept(16)
    assert not tile_shapes
    assert largest_kept(100) < 2.1 * largest_kept(50)
    assert tile_shapes


def test_a_large_vocabulary_gets_the_same_gradient_from_a_scatter():
    generator = np.random.default_rng(0)
    index = generator.integers(300, size=(700, 2))
    grad = jnp.asarray(generator.normal(size=(700, 4)), jnp.float32)
    expected = np.zeros((300, 4))
    np.add.at(expected, index, np.asarray(grad)[:, None])

    def gradient(table):
        return jax.vjp(lambda x: Precision().look_up(x, jnp.asarray(index)), table)[1](grad)[0]

    assert_close(backend.jit(gradient)(np.zeros((300, 4), np.float32)), expected)


def test_a_cpu_never_writes_into_part_of_a_bfloat16_array(tile_shapes):
    overrides = {"task.length": 60, "model.n_layers": 2, "train.precision": "bfloat16"}
    one = trainer("sorting:ar,tiny", overrides)
    batch = draw(one, 64)

    def gradient_and_answers(params):
        gradient = jax.grad(lambda x: loss_of(one, x, batch))(params)
        return gradient, decode(one, params, batch.prompt)

    program = jax.jit(gradient_and_answers).lower(one.network.shapes).as_text()
    written = set(re.findall(r"dynamic_update_slice.*-> tensor<.*x(\w+)>", program))
    assert tile_shapes
    assert "f32" in written
    assert "bf16" not in written


def test_the_benchmark_counts_the_arithmetic_of_every_tile(monkeypatch, request):
    # Counting is meant for a process of its own, and confines JAX to the CPU.
    platforms = jax.devices() and jax.config.values["jax_platforms"]
    request.addfinalizer(lambda: jax.config.update("jax_platforms", platforms))
    config = trainer("sorting:ar,tiny", {"task.length": 60, "model.n_layers": 2}).config
    counts = []
    for scores_per_tile in 2**15, 2**30:
        monkeypatch.setattr(tiles, "_SCORES_PER_TILE", scores_per_tile)
        counts.append(ours.step_flops(config, "cpu"))
    in_groups, in_one_group = counts
    assert in_groups == pytest.approx(in_one_group, rel=0.01)
