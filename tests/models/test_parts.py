"""A transformer with a user's MLP, norm or attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    KEY,
    assert_close,
    compare_with_flax,
    draw,
    planted,
    random_params,
    train,
    trainer,
)

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.benchmark import accuracy
from arithjax.toolkit import select


class Product(nn.Module):
    width: int
    rate: float = 0.0

    @nn.compact
    def __call__(self, x, hooks):
        units = hooks("mlp_units", nn.Dense(self.width)(x) * nn.Dense(self.width)(x))
        return nn.Dense(x.shape[-1])(nn.Dropout(self.rate)(units))


class Squash(nn.Module):
    @nn.compact
    def __call__(self, x):
        gain = self.param("gain", nn.initializers.ones, x.shape[-1:])
        return jnp.broadcast_to(gain, x.shape) * jnp.tanh(x)


class Mean(nn.Module):
    @nn.compact
    def __call__(self, x, hooks, mask):
        return nn.Dense(x.shape[-1])(mask / mask.sum(axis=2, keepdims=True) @ x)


class Swapped(arithjax.Transformer):
    name = "swapped"

    own: tuple[str, ...] = ("mlp",)
    rate: float = 0.0

    def mlp(self):
        return Product(self.d_mlp, self.rate) if "mlp" in self.own else super().mlp()

    def normalization(self):
        norms = {"flax": nn.LayerNorm(epsilon=1e-5), "squash": Squash()}
        return next((norms[x] for x in self.own if x in norms), super().normalization())


class Pooling(arithjax.Transformer):
    name = "pooling"

    def attention(self):
        return Mean()


def swapped(*own, **more):
    return {"model": {"name": "swapped", "own": own, **more}}


@pytest.mark.parametrize(
    ("spec", "overrides", "kernel"),
    [
        ("c2:mdm", swapped("mlp", "squash"), "table"),
        pytest.param(
            "c2:ar", swapped("mlp", n_layers=2, d_model=64), "general", marks=pytest.mark.long
        ),
        pytest.param("length:coupled", swapped("squash"), "general", marks=pytest.mark.long),
        pytest.param(
            "collatz:scratch",
            swapped("mlp", "flax", norm="post"),
            "general",
            marks=pytest.mark.long,
        ),
    ],
)
def test_it_keeps_the_kernels(spec, overrides, kernel):
    assert compare_with_flax(f"{spec},tiny", overrides, 61) == {f"the {kernel} kernel"}


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.long)])
def test_it_keeps_bfloat16(platform):
    config = trainer("c2:mdm,tiny", swapped("mlp", "flax")).config
    (found,) = accuracy.errors(config, ["bfloat16"], platform)
    assert found["passed"]
    assert found["gradient"] > 1e-3


def test_flaxs_layer_norm_gives_the_built_in_ones_attribution(ar, tmp_path):
    params = jax.device_get(random_params(ar.params()))
    own = arithjax.from_params(arithjax.preset("c2:ar,tiny", swapped("flax")), params, tmp_path)
    tables = (arithjax.analyze(x, "attribution", size=20) for x in (own, ar.with_params(params)))
    assert_close(*(table.value.to_numpy() for table in tables), atol=1e-4)


def test_attribution_through_a_norm_that_does_not_centre(tmp_path):
    run, problem = planted("c2:ar,tiny", tmp_path, swapped("mlp", "squash")), "15+27"
    names = ["mlp_units", "mlp_output", "post_mlp"]
    units, written, whole = run.activations(problem, names, digit=2, answer_input="true").values()
    assert units.shape == (2, 1, run.config.model.d_mlp)
    params = run.params()
    gain = params["final_norm"]["gain"][:, None] * np.tanh(whole) / whole
    logits = ((written * gain) @ params["unembed"]["kernel"])[:, 0]
    table = arithjax.analyze(run, "attribution", problems=[problem], heads="own")
    found = select(table, "direct_logit", part="layer_0.mlp").value.to_numpy()
    assert_close(found, logits[:, 4] - logits.mean(axis=1), atol=1e-4)


def test_a_users_dropout_acts_in_training_alone(tmp_path):
    without, run = (
        train("c2:ar,tiny", tmp_path / str(x), swapped("mlp", rate=x)) for x in (0, 0.5)
    )
    params, batch = jax.tree.map(lambda x: x[0], run.params()), run.batch(0).take(0)
    assert run.loss(params, batch) == without.loss(params, batch) != run.loss(params, batch, KEY)
    first, second = (
        x.metrics.set_index(["metric", "step"]).sort_index().value for x in (run, without)
    )
    assert_close(first["held_out_loss", 0].to_numpy(), second["held_out_loss", 0].to_numpy())
    assert (first["loss", 10].to_numpy() != second["loss", 10].to_numpy()).all()


def test_a_users_attention_is_given_the_mask(tmp_path):
    run = planted(
        "length:learned,tiny", tmp_path, {"model.name": "pooling", "objective.name": "mdm"}
    )
    params, pad = run.params(), run.task.token_spec.vocabulary["<pad>"]
    params["embed"]["token"][:, pad] = 9
    one, other = (x.activations("7+5", "logits", digit=1) for x in (run, run.with_params(params)))
    assert_close(one, other)
    assert "layer_0.attention" in set(arithjax.analyze(run, "attribution", size=9).part)


@pytest.mark.parametrize(
    ("method", "mixing", "message"),
    [
        ("mlp", lambda x: x.cumsum(axis=-2), "each row of its input on its own"),
        ("normalization", lambda x: x - x.mean(axis=0, keepdims=True), "each row of its input"),
        ("mlp", lambda x: x[..., :3], "must give an array of its input's shape"),
        ("attention", lambda x: jnp.roll(x, -1, axis=1), "depend on later tokens"),
    ],
)
def test_a_part_that_would_give_wrong_numbers_is_refused(method, mixing, message, tmp_path):
    class Part(nn.Module):
        def __call__(self, x):
            return mixing(x)

    type(
        "Mixing",
        (arithjax.Transformer,),
        {"name": "mixing", method: lambda _: Part(), "__module__": __name__},
    )
    with pytest.raises(ArithjaxError, match=message):
        train("c2:ar,tiny", tmp_path / "run", {"model.name": "mixing"})
    assert not (tmp_path / "run").exists()


class Careless(nn.Module):
    fault: str

    @nn.compact
    def __call__(self, x, hooks, mask):
        if self.fault == "batch":
            x = x - x.mean(axis=0, keepdims=True)
        if self.fault == "name":
            x = hooks("router_scores", x)
        mask = mask | (self.fault == "mask")
        return nn.Dense(x.shape[-1])(hooks("gate_value", mask / mask.sum(2, keepdims=True) @ x))


class Attending(arithjax.Transformer):
    name = "attending"

    fault: str = "none"

    def attention(self):
        return Careless(self.fault)


@pytest.mark.parametrize(
    ("spec", "model", "message"),
    [
        ("c2:mdm", {"fault": "batch"}, "other problems in its batch"),
        ("c2:ar", {"fault": "batch"}, "other problems in its batch"),
        ("length:learned", {"fault": "mask"}, "depend on the padding"),
        ("collatz:scratch", {"fault": "mask"}, "later tokens"),
        ("c2:ar", {"fault": "name"}, "'layer_0.router_scores' is named like"),
        ("c2:ar", {"positions": "rotary"}, "Rotary positions are part of the built-in attention"),
    ],
)
def test_an_attention_that_would_give_wrong_numbers_is_refused(spec, model, message, tmp_path):
    objective = {"objective.name": "mdm"} if "padding" in message else {}
    with pytest.raises(ArithjaxError, match=message):
        planted(f"{spec},tiny", tmp_path, {"model": {"name": "attending", **model}} | objective)


def test_an_attention_that_heeds_its_mask_is_accepted(tmp_path):
    run = planted(
        "length:learned,tiny", tmp_path, {"model.name": "attending", "objective.name": "mdm"}
    )
    found = run.activations(["7+5", "48+19"], "gate_value", answer_input="true")["gate_value"]
    assert found.count(axis=2)[0, :, 0].tolist() == [9, 12]


def test_own_dropout_is_drawn_afresh_for_each_problem_of_a_large_batch():
    """Were the ten copies of these problems to share their dropout, the two losses would agree."""
    one = trainer("c2:ar,tiny", swapped("mlp", rate=0.5, d_model=64))
    params = random_params(one.network.shapes)
    problems = draw(one, 160)
    loss = backend.jit(lambda batch: one.loss(params, batch, 0, 0))
    copies = problems.take(np.arange(1600) % 160)
    assert one.traced_loss[0] == "the table kernel"
    assert abs(loss(copies) - loss(problems)) > 1e-4


def test_an_own_norm_trains_in_bfloat16(optimized):
    config = trainer("c2:ar,tiny", swapped("flax", d_model=64)).config
    (found,) = accuracy.errors(config, ["bfloat16"], "cpu")
    assert found["passed"]
