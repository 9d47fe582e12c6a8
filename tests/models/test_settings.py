"""Each of the transformer's settings, against NumPy in float64 and against TransformerLens."""

import jax
import numpy as np
import pytest
from helpers import KEY, assert_close, draw, planted, random_params, train, trainer
from scipy.special import expit, softmax

import arithjax
from arithjax import backend
from arithjax.models.hooks import Hooks

SMALL = {"task.digits": 2, "model.n_layers": 2}
SETTINGS = [
    {"norm_type": "rms"},
    {"biases": False},
    {"gated_mlp": True, "activation": "silu"},
    {"tie_embeddings": True},
    {"loops": 3},
]
TOGETHER = {name: value for one in SETTINGS for name, value in one.items()}


def reference(
    params,
    tokens,
    norm_type="layer",
    biases=True,
    gated_mlp=False,
    tie_embeddings=False,
    loops=1,
    **_,
):
    """A causal pre-norm transformer of two layers and two heads."""

    def norm(own, x):
        if norm_type == "rms":
            return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * own["scale"]
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * own["scale"] + (own["bias"] if biases else 0)

    def dense(own, x):
        return x @ own["kernel"] + (own["bias"] if biases else 0)

    x = params["embed"]["token"][tokens] + params["embed"]["position"]
    for layer in [params["layer_0"], params["layer_1"]] * loops:
        inputs = norm(layer["attention_norm"], x)
        q, k, v = (
            dense(layer["attention"][name], inputs).reshape(*tokens.shape, 2, -1)
            for name in ("query", "key", "value")
        )
        scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1])
        pattern = softmax(np.where(np.tri(tokens.shape[1]), scores, -np.inf), axis=-1)
        mixed = np.einsum("bhqk,bkhd->bqhd", pattern, v).reshape(x.shape)
        x = x + dense(layer["attention"]["output"], mixed)
        inputs, mlp = norm(layer["mlp_norm"], x), layer["mlp"]
        if gated_mlp:
            gate = inputs @ mlp["gate"]["kernel"]
            x = (
                x
                + gate * expit(gate) * (inputs @ mlp["hidden"]["kernel"]) @ mlp["output"]["kernel"]
            )
        else:
            x = x + dense(mlp["output"], np.maximum(dense(mlp["hidden"], inputs), 0))
    tied = {"kernel": params["embed"]["token"].T} if tie_embeddings else {}
    return dense(params.get("unembed", {}) | tied, norm(params["final_norm"], x))


@pytest.mark.parametrize("settings", [*SETTINGS, TOGETHER], ids="+".join)
def test_a_setting_computes_its_equations(settings):
    one = trainer("c2:ar,tiny", SMALL | {"model": settings})
    params, batch = random_params(one.network.shapes), draw(one, 5)
    tokens = np.asarray(one.network.layout.tokens(*batch))
    expected = reference(jax.tree.map(np.float64, jax.device_get(params)), tokens, **settings)
    assert_close(backend.jit(one.network.forward)(params, *batch), expected, atol=1e-4)
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
    assert any("bias" in name for name in names) == settings.get("biases", True)
    assert ("['unembed']['kernel']" in names) != settings.get("tie_embeddings", False)


@pytest.mark.peers
@pytest.mark.lens
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [*SETTINGS, TOGETHER], ids="+".join)
def test_transformer_lens_gives_the_same_logits_and_hands_the_model_back(settings, tmp_path):
    import torch

    run = planted("c2:ar,tiny", tmp_path / "run", SMALL | {"model": settings})
    models, tokens = (
        [arithjax.to_hooked_transformer(run, x) for x in run.seeds],
        run.tokens("15+27"),
    )
    ours = run.map_seeds(run.apply, tokens[None])
    assert_close(models[1](torch.tensor(tokens).long()).detach().numpy(), ours[1], atol=1e-4)
    again = arithjax.from_hooked_transformer(run.config, models, tmp_path / "again")
    assert_close(again.map_seeds(again.apply, tokens[None]), ours, atol=1e-4)


def test_each_pass_of_a_loop_has_hooks_of_its_own(tmp_path):
    run = planted("c2:ar,tiny", tmp_path, {"task.digits": 2, "model": TOGETHER | {"loops": 2}})
    first, second = (f"pass_{n}.layer_0.mlp_output" for n in (0, 1))
    silence = arithjax.edits.Edit(second, jax.numpy.zeros_like)
    usual, edited = (
        run.activations("15+27", [first, second], edits=x, answer_input="true")
        for x in ((), silence)
    )
    np.testing.assert_array_equal(usual[first], edited[first])
    assert usual[second].any() and not edited[second].any()
    table = arithjax.analyze(run, "attribution", size=20, heads="own").query("seed == 0")
    parts = table.query("metric == 'direct_logit'")
    assert {"pass_0.layer_0.mlp", "pass_1.layer_0.head_1"} <= set(parts.part)
    assert parts.value.sum() == pytest.approx(
        table.query("metric == 'logit'").value.item(), abs=1e-4
    )


def test_dropout_zeroes_its_share_and_scales_the_rest():
    one = trainer("c2:ar,tiny", {"model.dropout": 0.25})
    params, batch = random_params(one.network.shapes), draw(one, 256)

    @backend.jit
    def factors(key):
        hooks = Hooks(keep=None, key=key)
        one.network.forward(params, *batch, hooks)
        before, seen, found = hooks.seen["embedding"], hooks.seen, {}
        for part in "attention", "mlp":
            after = seen[f"layer_0.post_{part}"]
            found[part], before = (after - before) / seen[f"layer_0.{part}_output"], after
        return found

    assert all(np.median(x) == pytest.approx(1) for x in factors(None).values())
    found, other = jax.device_get([factors(KEY), factors(jax.random.key(1))])
    for part, factor in found.items():
        dropped = factor == 0
        assert np.median(factor[~dropped]) == pytest.approx(1 / 0.75)
        for axis in range(3):
            each = np.moveaxis(dropped, axis, 0).reshape(dropped.shape[axis], -1)
            error = (0.25 * 0.75 / each.shape[1]) ** 0.5
            np.testing.assert_allclose(each.mean(axis=1), 0.25, atol=5 * error)
        assert dropped.mean() == pytest.approx(0.25, abs=0.005)
        assert (dropped & (other[part] == 0)).mean() == pytest.approx(1 / 16, abs=0.005)
    assert ((found["mlp"] == 0) & (found["attention"] == 0)).mean() == pytest.approx(
        1 / 16, abs=0.005
    )


def test_dropout_is_in_training_alone_and_follows_the_seed_and_step(ar, tmp_path):
    whole = train("c2:ar,tiny", tmp_path / "whole", {"model.dropout": 0.5})
    train("c2:ar,tiny", tmp_path / "cut", {"model.dropout": 0.5, "train.steps": 7})
    resumed = train("c2:ar,tiny", tmp_path / "cut", {"model.dropout": 0.5})
    jax.tree.map(np.testing.assert_array_equal, whole.params(), resumed.params())
    logs = [x.metrics.set_index(["metric", "step"]).sort_index().value for x in (whole, ar)]
    assert_close(*(log["held_out_loss", 0].to_numpy() for log in logs))
    assert abs(logs[0]["loss", 10].to_numpy() - logs[1]["loss", 10].to_numpy()).min() > 1e-3
