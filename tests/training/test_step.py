"""One seed's step, and what keeps the members of an ensemble apart."""

import jax
import numpy as np
import optax
import pytest
from helpers import assert_close, assert_same, learner, random_params, use_table

from arithjax import backend
from arithjax.models.table_accelerator import AcceleratorTable
from arithjax.training import optimizer, paths
from arithjax.training.capacity import plan_ensemble
from arithjax.training.cohort import fresh_state
from arithjax.training.ensemble import Ensemble
from arithjax.training.learner import Member
from arithjax.training.machine import Machine
from arithjax.training.optimizer import Hyperparameters, Moments


def test_updates_match_optax_adamw_with_clipping_warm_up_and_cosine():
    config = learner("collatz:tiny", {"optimizer.clip_norm": 0.5}).config
    schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, 4, 20)
    reference = optax.chain(
        optax.clip_by_global_norm(0.5), optax.adamw(schedule, 0.9, 0.999, 1e-9, weight_decay=1.0)
    )
    ours = theirs = {"w": np.linspace(-1, 1, 6, dtype=np.float32)}
    state, moments = reference.init(theirs), Moments(*[{"w": np.zeros(6, np.float32)}] * 2)
    update = backend.jit(
        lambda *a: optimizer.update(config, Hyperparameters.of(config.optimizer), *a)
    )
    for step in range(20):
        grads = {"w": np.random.default_rng(step).normal(0, 0.3, 6).astype(np.float32)}
        ours, moments = update(step, ours, grads, moments)
        change, state = jax.jit(reference.update)(grads, state, theirs)
        theirs = optax.apply_updates(theirs, change)
    assert_close(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("scale", [1e6, np.nan])
def test_one_seeds_gradient_leaves_the_others_alone(scale):
    config = learner("collatz:tiny").config
    hyper, w = (
        Hyperparameters.of(config.optimizer),
        np.random.default_rng(0).normal(size=(3, 9)).astype("f"),
    )
    ensemble = Ensemble.over(3, jax.devices()[:1], most_held=3, most_at_once=3)
    step = ensemble.vectorize(
        lambda w, g: optimizer.update(config, hyper, 5, w, g, Moments(0 * w, 0 * w))
    )
    calm, spoilt = (
        ensemble.gather(step(ensemble.spread(w), ensemble.spread(w * np.float32([[1], [s], [1]]))))
        for s in (1, scale)
    )
    assert_same(*(jax.tree.map(lambda x: x[[0, 2]], result) for result in (calm, spoilt)))


def test_the_clipping_norm_covers_only_what_trains():
    one = learner(
        "c2:ar,tiny", {"init.freeze": "embed,layer_0", "optimizer.clip_norm": 0.01, "seeds": 0}
    )
    frozen, state = jax.tree.map(
        lambda x: x[0],
        fresh_state(one.config, jax.tree.map(lambda x: x[None], random_params(one.shapes))),
    )
    member = Member(0, Hyperparameters.of(one.config.optimizer), frozen)
    after = backend.jit(one.step)(state, member, one.held_out, 0)
    assert set(after.moments.first) == {"final_norm", "unembed"}
    # After one step, the first moment is (1 - beta1) times the clipped gradient.
    assert optax.tree.norm(after.moments.first) == pytest.approx(0.1 * 0.01, rel=1e-4)


def test_paths_match_whole_names():
    names = ["layer_1.mlp.bias", "layer_1.mlp_norm.bias", "layer_10.mlp.kernel"]
    assert paths.under("layer_1.mlp", names) == names[:1]
    assert paths.under("layer_1", names) == paths.under("*.bias", names) == names[:2]


@pytest.mark.parametrize(
    ("size", "held", "at_once"), [(1, 9, 9), (5, 9, 1), (7, 9, 3), (7, 2, 2), (30, 4, 3)]
)
def test_an_ensemble_of_any_layout_gives_each_member_its_own_result(size, held, at_once):
    ensemble = Ensemble.over(size, jax.devices(), most_held=held, most_at_once=at_once)
    chunks = ensemble.vectorize(lambda x, y: x * y)(ensemble.spread(np.arange(size)), shared=(3,))
    assert ensemble.gather(chunks).tolist() == [3 * index for index in range(size)]


def test_less_memory_gives_more_chunks():
    one = learner("c2:mdm")
    assert plan_ensemble(one, 30, Machine(1, memory_gb=4)).chunk_size == 30
    assert plan_ensemble(one, 30, Machine(memory_gb=0.1)).chunk_size < 15


@pytest.mark.parametrize(
    ("spec", "precision"),
    [("c2_resampled:mdm", "bfloat16"), ("c2:ar", "tf32"), ("collatz:quick", "float32")],
)
def test_a_stretch_lowers_for_cuda_and_tpu_with_no_call_to_the_host(spec, precision, monkeypatch):
    use_table(AcceleratorTable, monkeypatch)
    one = learner(spec, {"train.precision": precision, "seeds": "0-3"})
    frozen, state = fresh_state(
        one.config, jax.tree.map(lambda x: np.zeros((4, *x.shape), x.dtype), one.shapes)
    )
    members = Member(
        np.arange(4, dtype=np.int32), Hyperparameters(*np.ones((5, 4), np.float32)), frozen
    )
    program = Ensemble.over(4, jax.devices(), most_held=4, most_at_once=4).program(one.advance)
    exported = jax.export.export(jax.jit(program), platforms=("cuda", "tpu"))(
        (state, members), (0, 100)
    )
    text = exported.mlir_module()
    assert exported.platforms == ("cuda", "tpu")
    assert not any(word in text for word in ("callback", "infeed", "outfeed", "stablehlo.send"))
    assert {"bfloat16": "precision_type = bf16", "tf32": "HIGH,", "float32": "HIGHEST"}[
        precision
    ] in text
