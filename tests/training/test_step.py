"""One seed's step, and what keeps the members of an ensemble apart."""

import jax
import numpy as np
import optax
import pytest
from helpers import assert_close, assert_same, first_moments, random_params, start_state, trainer

from arithjax import backend
from arithjax.ensemble import trees
from arithjax.ensemble.sharding import SeedSharding
from arithjax.randomness import Purpose, key_for
from arithjax.training.capacity import plan_sharding
from arithjax.training.data import FixedSet
from arithjax.training.machine import MachineSettings


@pytest.mark.parametrize("scale", [1e6, np.nan])
def test_one_seeds_gradient_leaves_the_others_alone(scale):
    optimizer = trainer("collatz:tiny").config.optimizer
    weights = np.random.default_rng(0).normal(size=(3, 9)).astype("f")
    sharding = SeedSharding.over(3, jax.devices()[:1], most_held=3, most_at_once=3)

    @sharding.vectorize
    def step(weights, grads):
        chain = optimizer.chain(optimizer.hyperparameters(), 5, 20)
        return chain.update(grads, chain.init(weights), weights)

    calm, spoilt = (
        sharding.gather(
            step(*map(sharding.spread, (weights, weights * np.float32([[1], [s], [1]]))))
        )
        for s in (1, scale)
    )
    assert_same(*(jax.tree.map(lambda x: x[[0, 2]], result) for result in (calm, spoilt)))


def test_the_clipping_norm_covers_only_what_trains():
    one = trainer("c2:ar,tiny", {"init.freeze": "embed,layer_0", "optimizer.clip_norm": 0.01})
    constants, state = start_state(one, random_params(one.network.shapes))
    after, _ = backend.jit(one.step)(state, constants, one.data.held_out, None, 0)
    first = first_moments(after.optimizer)
    assert set(first) == {"final_norm", "unembed"}
    # After one step, the first moment is (1 - beta1) times the clipped gradient.
    assert optax.tree.norm(first) == pytest.approx(0.1 * 0.01, rel=1e-4)


@pytest.mark.parametrize(("resample", "distinct"), [("never", 256), ("epoch", 768), ("step", 768)])
def test_each_kind_of_resampling_gives_its_own_batches(resample, distinct):
    data = trainer("c2:ar,tiny", {"data.resample": resample}).data
    kept = data.kept([0])

    def prompts(step):
        fixed = kept and FixedSet(jax.device_put(kept.take(0)), None)
        return data.batch(0, fixed, data.epoch(0, step // 4), step)[0].prompt

    batches = np.asarray(backend.jit(lambda: jax.lax.map(prompts, np.arange(12)))())
    assert len(np.unique(np.concatenate(batches), axis=0)) == distinct
    assert not np.array_equal(batches[0], batches[4])
    assert not set(map(bytes, np.concatenate(batches))) & set(map(bytes, data.held_out.prompt))


@pytest.mark.parametrize("batch_size", ["full", 256])
def test_a_problems_number_of_masks_changes_between_full_batches(batch_size):
    one = trainer("c2:mdm,tiny", {"train.batch_size": batch_size})
    kept = jax.device_put(one.data.kept([0]).take(0))

    def prompts_and_counts(step):
        batch = one.data.batch_at(0, kept, step)
        masks = one.config.objective.masks(key_for(0, Purpose.MASKS, step), batch.answer.shape)
        return batch.prompt, masks.masked.sum(axis=1)

    prompts, counts = backend.jit(jax.vmap(prompts_and_counts))(np.arange(200))
    _, problem = np.unique(np.concatenate(prompts), axis=0, return_inverse=True)
    times_seen = np.zeros((256, 8), int)
    np.add.at(times_seen, (problem.ravel(), np.ravel(counts) - 1), 1)
    # Each of the eight counts is expected 25 times, with a deviation of 4.7.
    assert (times_seen.sum(axis=1) == 200).all()
    assert times_seen.min() > 5 and times_seen.max() < 50


def test_rounding_the_weights_ahead_changes_no_step_and_no_chunk_matters():
    """An accelerator's bfloat16 loop carries rounded matrices from one step to the next."""
    overrides = {"train.precision": "bfloat16", "optimizer": {"name": "sgd", "learning_rate": 0.1}}
    one = trainer("grokking:tiny", overrides, "gpu")
    params, kept = random_params(one.network.shapes), one.data.kept([0]).take(0)
    constants, state = start_state(one, params)
    carry, fixed = backend.jit(one.start)(params, constants, kept, 0)
    advance, step = backend.jit(one.advance), backend.jit(one.step)
    whole = advance(carry, constants, fixed, 0, 3)
    assert_same(advance(advance(carry, constants, fixed, 0, 1), constants, fixed, 1, 3), whole)
    for index in range(3):
        state, _ = step(state, constants, jax.tree.map(np.int32, kept), None, index)
    assert_close(whole.state.params, state.params)


def test_paths_match_whole_names():
    names = ["layer_1.mlp.bias", "layer_1.mlp_norm.bias", "layer_10.mlp.kernel"]
    assert trees.under("layer_1.mlp", names) == names[:1]
    assert trees.under("layer_1", names) == trees.under("*.bias", names) == names[:2]


@pytest.mark.parametrize(
    ("size", "held", "at_once"), [(1, 9, 9), (5, 9, 1), (7, 9, 3), (7, 2, 2), (30, 4, 3)]
)
def test_an_ensemble_of_any_layout_gives_each_member_its_own_result(size, held, at_once):
    ensemble = SeedSharding.over(size, jax.devices(), most_held=held, most_at_once=at_once)
    chunks = ensemble.vectorize(lambda x, y: x * y)(ensemble.spread(np.arange(size)), shared=(3,))
    assert ensemble.gather(chunks).tolist() == [3 * index for index in range(size)]


@pytest.mark.parametrize(("size", "cores", "at_once"), [(1, 2, 1), (7, 3, 1), (7, 2, 3)])
def test_cores_that_take_turns_give_each_member_its_own_result(size, cores, at_once):
    ensemble = SeedSharding.on_cores(size, cores, most_at_once=at_once)
    chunks = ensemble.vectorize(lambda x, y: x * y)(ensemble.split(np.arange(size)), shared=(3,))
    assert ensemble.gather(chunks).tolist() == [3 * index for index in range(size)]


def test_muon_iterates_in_the_runs_precision():
    def rounded_matmuls(optimizer):
        one = trainer(
            "c2:ar,tiny", {"train.precision": "bfloat16", "optimizer.name": optimizer}, "gpu"
        )
        text = backend.jit(one.advance).lower(*one.shapes, 0, 1).as_text()
        return sum("dot_general" in line and "xbf16>) ->" in line for line in text.splitlines())

    assert rounded_matmuls("muon") > rounded_matmuls("adamw")


def test_less_memory_gives_more_chunks(monkeypatch):
    one = trainer("c2:mdm", {"train.batch_size": 64})
    monkeypatch.setattr(backend, "on_cpu", lambda: False)
    assert plan_sharding(one, 30, MachineSettings(1, memory_gb=4)).chunk_size == 30
    assert plan_sharding(one, 30, MachineSettings(memory_gb=0.1)).chunk_size < 15


@pytest.mark.parametrize(
    ("spec", "precision"),
    [("c2_resampled:mdm", "bfloat16"), ("c2:ar", "tf32"), ("collatz:quick", "float32")],
)
def test_a_chunk_lowers_for_cuda_and_tpu_with_no_call_to_the_host(spec, precision):
    one = trainer(spec, {"train.precision": precision}, "gpu")
    first, *rest = jax.tree.map(lambda x: jax.ShapeDtypeStruct((4, *x.shape), x.dtype), one.shapes)
    program = SeedSharding.over(4, jax.devices(), most_held=4, most_at_once=4).program(one.advance)
    exported = jax.export.export(jax.jit(program), platforms=("cuda", "tpu"))(first, rest, (0, 100))
    text = exported.mlir_module()
    assert exported.platforms == ("cuda", "tpu")
    assert not any(word in text for word in ("callback", "infeed", "outfeed", "stablehlo.send"))
    assert {"bfloat16": "xbf16>) -> tensor", "tf32": "HIGH,", "float32": "HIGHEST"}[
        precision
    ] in text
