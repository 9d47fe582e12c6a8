"""The loss, batches, positions and the map over seeds."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, assert_close, assert_same, planted, train
from scipy.special import log_softmax

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.toolkit import OutputStack

SGD = {"optimizer": {"name": "sgd", "learning_rate": 0.5, "weight_decay": 0, "clip_norm": None}}
SGD["optimizer"] |= {"warmup_steps": 0, "schedule": "constant"}
EVERY_STEP = {"train.steps": 6, "eval.every": 1, "checkpoint.every": 1}


def first(tree):
    return jax.tree.map(lambda x: x[0], tree)


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ("c2:ar,tiny", {}),
        pytest.param("c2_resampled:ar,tiny", {}, marks=pytest.mark.long),
        pytest.param("length:learned,tiny", {}, marks=pytest.mark.long),
        pytest.param("collatz:tiny", {"data.seed": 3}, marks=pytest.mark.long),
        pytest.param("grokking:tiny", {}, marks=pytest.mark.long),
    ],
)
def test_the_loss_on_a_steps_batch_gives_that_step(spec, overrides, tmp_path):
    run = train(spec, tmp_path, SGD | EVERY_STEP | overrides)
    for step in 0, 5:
        loss, grads = run.map_seeds(jax.value_and_grad(run.loss), run.batch(step), step=step)
        logged = run.metrics.query(f"metric == 'loss' and step == {step + 1}").value
        assert_close(loss, logged.to_numpy())
        assert_close(
            jax.tree.map(lambda x, g: x - 0.5 * g, run.params(step), grads), run.params(step + 1)
        )


def test_masked_diffusions_loss_follows_its_key_and_averages_to_the_likelihood_bound(mdm):
    params, batch = first(mdm.params()), mdm.held_out.take(slice(16))
    losses = backend.jit(jax.vmap(lambda key: mdm.loss(params, batch, key)))(
        jax.random.split(KEY, 8)
    )
    assert len(set(losses.tolist())) == 8
    flat = jax.tree.map(np.zeros_like, params)
    flat["unembed"]["bias"] = np.linspace(0, 1, 16, dtype="f")
    expected = -log_softmax(flat["unembed"]["bias"])[batch.answer].mean()
    flats = backend.jit(jax.vmap(lambda key: mdm.loss(flat, batch, key)))(
        jax.random.split(KEY, 256)
    )
    assert flats.mean() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "spec", ["c2:ar,tiny", pytest.param("length:rotary,tiny", marks=pytest.mark.long)]
)
def test_forward_mode_and_second_derivatives_are_the_finite_differences(spec, tmp_path):
    run = planted(spec, tmp_path, {"model.activation": "gelu"})
    params, batch = first(run.params()), run.training_set.take((0, slice(4)))
    along = optax.tree.random_like(KEY, params)

    def loss(t):
        return run.loss(jax.tree.map(lambda x, d: x + 0.1 * t * d, params, along), batch)

    slope, curvature = jax.jit(lambda t: (jax.jvp(loss, (t,), (1.0,))[1], jax.hessian(loss)(t)))(
        0.0
    )
    with jax.enable_x64():
        params, along = jax.tree.map(np.float64, jax.device_get((params, along)))
        low, middle, high = map(float, map(jax.jit(loss), np.array([-1e-4, 0, 1e-4])))
    assert slope == pytest.approx((high - low) / 2e-4, rel=1e-3)
    assert curvature == pytest.approx((high - 2 * middle + low) / 1e-8, rel=1e-2)


def test_apply_keeps_what_activations_gives(ar, collatz):
    for run, problem, name in (ar, "15+27", "post_mlp"), (collatz, "9999", "decoder.final"):

        def kept(params, problems, run=run, name=name):
            return run.apply(params, problems, keep=[name])[1]

        found = run.map_seeds(kept, jax.tree.map(lambda x: x[None], run.encode(problem)))
        expected = run.activations(problem, name, answer_input="true")[name]
        assert_close(
            np.ma.masked_array(found[name], np.ma.getmaskarray(expected)).filled(0),
            np.ma.filled(expected, 0),
        )


def test_a_position_is_where_the_token_is_predicted(ar, mdm, coupled, collatz):
    assert [run.position("15+27", digit=2).item() for run in (ar, mdm)] == [21, 22]
    # <bos> 7 + 5 = <eoi>, and the answer's lowest digit first.
    assert coupled.position(["7+5", "48+19"], digit=2).tolist() == [6, 8]
    assert coupled.position(["7+5", "48+19"], slot=0).tolist() == [5, 7]
    # 3 * 27 + 1 is 122 in base 8.
    assert collatz.position(27, digit=1).item() == collatz.position(27, slot=2).item() == 2
    assert ar.position(ar.training_set, slot=0).shape == ar.training_set.prompt.shape[:2]
    assert_same(*(ar.activations("15+27", "logits", **at) for at in ({"digit": 2}, {"slot": 6})))


def test_map_seeds_sees_a_changed_function_and_takes_any_number_of_problems(ar):
    bias, numbers = ar.params()["unembed"]["bias"][:, :1], np.arange(700.0)[None]

    def scaled(params, x):
        return {"y": factor * x + params["unembed"]["bias"][0]}

    for factor in 1, 2:
        assert_close(ar.map_seeds(scaled, numbers, by_problem=True)["y"], factor * numbers + bias)


def test_a_frozen_dataclass_is_traced_once(ar):
    traced = []

    @dataclasses.dataclass(frozen=True)
    class Power:
        exponent: int

        def __call__(self, params):
            traced.append(self.exponent)
            return jnp.sum(params["unembed"]["bias"] ** self.exponent)

    found = [ar.map_seeds(Power(n), step=step) for n, step in ((2, 10), (2, 20), (3, 20))]
    assert traced == [2, 3]
    assert_close(found[1], (ar.params()["unembed"]["bias"] ** 2).sum(axis=1), atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.batch(20), "between 0 and 19"),
        (lambda run: run.position("1+2"), "a digit or a slot"),
        (lambda run: run.position("1+2", 1, slot=0), "not both"),
        (lambda run: run.map_seeds(run.apply, np.zeros((3, 25), int)), r"give array\[None\]"),
        (
            lambda run: run.map_seeds(lambda _, x: x.sum(), np.ones((1, 5)), by_problem=True),
            "axis of problems",
        ),
        (lambda run: run.loss(first(run.params()), run.batch(0)), "have a seed axis"),
        (lambda run: run.loss(run.params(), "1+2"), "one seed's"),
    ],
)
def test_refusals(ar, call, message):
    with pytest.raises(ArithjaxError, match=message):
        call(ar)


def test_map_seeds_takes_random_keys(ar):
    keys = jax.random.split(KEY, 2)
    drawn = ar.map_seeds(lambda _, key: jax.random.normal(key, (3,)), keys)
    assert_close(drawn, jax.vmap(lambda key: jax.random.normal(key, (3,)))(keys))


class Plain(arithjax.Objective):
    name = "plain_cross_entropy"
    causal = True

    def loss(self, model, batch, key):
        logits = jax.nn.log_softmax(model.logits(batch.prompt, batch.answer))
        return -jax.numpy.take_along_axis(logits, batch.answer[..., None], axis=2).mean()


@pytest.mark.parametrize("objective", ["ar", pytest.param(Plain.name, marks=pytest.mark.long)])
def test_the_held_out_loss_counts_each_unseen_problem_once(objective, tmp_path):
    seen, unseen = ["1+2", "3+4", "10+20"], ["999999+1", "123+456"]
    (tmp_path / "train.txt").write_text("\n".join(seen))
    (tmp_path / "test.txt").write_text("\n".join(seen + unseen))
    files = {f"data.{name}_file": str(tmp_path / f"{name}.txt") for name in ("train", "test")}
    settings = files | {"train.batch_size": 3, "train.steps": 10, "objective.name": objective}
    run = train("c2:ar,tiny", tmp_path / "run", settings)
    logits = run.activations(unseen, "logits", answer_input="true")["logits"]
    first_slot = run.position(unseen[0], slot=0).item()
    logits, answer = (
        logits[:, :, first_slot:-1],
        run.tokens(unseen)[None, :, first_slot + 1 :, None],
    )
    losses = -np.take_along_axis(log_softmax(logits, axis=3), answer, 3)
    # Ours also counts <eos>.
    expected = losses[:, :, : None if objective == "ar" else -1].mean(axis=(1, 2, 3))
    logged = run.metrics.query("metric == 'held_out_loss' and step == 10").value
    assert_close(logged.to_numpy(), expected)


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_the_map_from_neurons_to_logits_passes_every_norm(norm, tmp_path):
    """With no biases and RMSNorm, the logits are that map's result times a number."""
    model = {"norm": norm, "norm_type": "rms", "biases": False}
    run = planted("grokking:tiny", tmp_path, {"model": model})
    params, stack = first(run.params()), OutputStack.of(run)
    # So large that the rest of the residual stream is lost beside it.
    params["layer_0"]["mlp"]["output"]["kernel"] *= 1e6
    logits, seen = run.apply(params, run.tokens("5+6"), keep=["mlp_units"])
    expected = seen["mlp_units"][0, 2] @ stack.neurons_to_logits(params)
    assert np.corrcoef(expected, logits[0, 2])[0, 1] == pytest.approx(1, abs=1e-5)
