"""A run's model as a pure function, other weights, and weights from elsewhere."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_same, contents, planted, random_params, train

import arithjax
from arithjax import ArithjaxError, lens
from arithjax.edits import Edit, ablate_head, ablate_mean
from arithjax.ensemble import trees
from arithjax.export import lens_settings
from arithjax.run import applying
from arithjax.training.networks import network_for

PROBLEMS = ["15+27", "9+3"]


def first(params):
    return jax.tree.map(lambda x: x[0], params)


def test_apply_gives_the_runs_logits_for_tokens_and_for_problems(ar, collatz, coupled):
    for run, given in (ar, ar.tokens), (coupled, coupled.tokens), (collatz, lambda x: x):
        problems = run.held_out.take(slice(4))
        logits = jax.jit(jax.vmap(run.apply, (0, None)))(run.params(), given(problems))
        assert_close(logits, run.activations(problems, "logits", answer_input="true")["logits"])
    with pytest.raises(ArithjaxError, match="two inputs"):
        collatz.apply(first(collatz.params()), collatz.tokens([7]))
    with pytest.raises(ArithjaxError, match=r"embed\.position has shape \(2, 25, 16\).*one seed's"):
        ar.apply(ar.params(), ar.tokens(PROBLEMS))
    with pytest.raises(ArithjaxError, match="between 0 and 15"):
        ar.apply(first(ar.params()), ar.tokens(PROBLEMS) + 9)


def test_applys_hooks_read_edit_and_pass_gradients(ar):
    params, tokens = first(ar.params()), ar.tokens(PROBLEMS)

    def scaled(factor):
        seen = []
        hooks = {"head_mix": lambda x: x.at[:, :, 1].multiply(factor), "pattern": seen.append}
        return ar.apply(params, tokens, hooks), seen[0]

    expected = ar.activations(
        PROBLEMS, ["logits", "pattern"], edits=ablate_head(1), answer_input="true"
    )
    assert_close(jax.jit(scaled)(0.0), tuple(first(expected).values()))
    value, slope = (jax.jit(f(lambda x: scaled(x)[0][0, 21, 4])) for f in (lambda f: f, jax.grad))
    assert slope(1.0).item() == pytest.approx((value(1.01) - value(0.99)).item() / 0.02, abs=1e-3)


@pytest.mark.long
def test_a_users_own_jit_and_grad_are_right_at_full_size(optimized, tmp_path):
    """Their programs do not get our guard against jaxlib 0.10's miscompilation."""
    config = arithjax.preset("c2:ar,tiny", {"model": {"d_model": 256, "d_mlp": 512}})
    network = network_for(arithjax.config.resolve(config))
    params = random_params(network.shapes, 0.08)
    tokens = np.random.default_rng(0).integers(16, size=(64, 25))

    def loss(params):
        logits, _ = applying.apply(network, params, tokens, {}, ())
        return -jax.nn.log_softmax(logits)[:, 21, 4].mean()

    pair = jax.tree.map(lambda x: jnp.stack([x, x]), params)
    alone, together = jax.jit(jax.grad(loss))(params), jax.jit(jax.vmap(jax.grad(loss)))(pair)
    with jax.enable_x64():
        precise = jax.tree.map(lambda x: np.array(x, np.float64), params)
        reference = jax.device_get(jax.jit(jax.grad(loss))(precise))
    assert_close((alone, first(together)), (reference, reference), atol=5e-6)


def test_an_edit_changes_only_its_positions_and_heads(ar):
    read = functools.partial(ar.activations, PROBLEMS, answer_input="true")
    before = read(["value", "scores"])
    edits = [
        Edit("value", lambda x: x + 1, position=[3, -1], head=1),
        Edit("scores", jnp.zeros_like, digit=2, head=0),
    ]
    before["value"][:, :, [3, 24], 1] += 1
    before["scores"][:, :, 0, 21] = 0
    assert_close(read(["value", "scores"], edits=edits), before)

    usual = read("mlp_output")["mlp_output"]
    ablated = read("mlp_output", edits=ablate_mean("mlp_output", usual, position=21))
    usual[:, :, 21] = usual[:, :, 21].mean(axis=1, keepdims=True)
    assert_close(ablated["mlp_output"], usual)
    for options, message in [
        ({"name": "value", "position": 25}, "no position 25"),
        ({"name": "post_mlp", "head": 0}, "has no heads"),
        ({"name": "value", "position": 1, "digit": 1}, "not both"),
    ]:
        with pytest.raises(ArithjaxError, match=message):
            ar.predict(PROBLEMS, edits=Edit(function=jnp.zeros_like, **options))


def test_labels_follow_the_stack_whose_positions_an_activation_has(collatz):
    # 9 is 11 in base 8, and goes to 34.
    assert collatz.token_labels(9, "cross_key")[:3] == ["1", "1", "<pad>"]
    assert collatz.token_labels(9, "cross_query")[:3] == ["<bos>", "3", "4"]


def test_imported_weights_are_an_ordinary_run(ar, tmp_path):
    run = arithjax.load(arithjax.from_params(ar.config, ar.params(), tmp_path / "run").path)
    assert_same(run.params(), ar.params())
    logged = ar.metrics.query(
        "step == 20 and metric not in ('loss', 'gradient_norm', 'train_accuracy')"
    )
    assert_close(run.metrics.value.to_numpy(), logged.value.to_numpy())
    with pytest.raises(ArithjaxError, match="trained elsewhere"):
        arithjax.analyze(run, "thresholds")
    graft = train("c2:ar,tiny", tmp_path / "graft", {"init": {"run": run.path, "copy": "*"}})
    assert_same(graft.params(0), ar.params())

    before = contents(run.path)
    arithjax.from_params(ar.config, ar.params(), run.path)
    for other in run, ar:
        with pytest.raises(ArithjaxError, match="other weights"):
            arithjax.from_params(ar.config, ar.params(10), other.path)
    assert contents(run.path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unembed.bias": None}, r"lack unembed\.bias"),
        ({"unembed.bais": np.zeros((2, 16))}, "Did you mean 'unembed.bias'"),
        ({"embed.token": np.zeros((2, 17, 16))}, r"embed\.token has shape \(2, 17, 16\)"),
    ],
)
def test_a_tree_that_does_not_fit_is_refused_by_its_leaf(ar, tmp_path, change, message):
    params = trees.tree(
        {k: x for k, x in (trees.leaves(ar.params()) | change).items() if x is not None}
    )
    for call in ar.with_params, lambda x: arithjax.from_params(ar.config, x, tmp_path / "run"):
        with pytest.raises(ArithjaxError, match=message):
            call(params)
    assert not list(tmp_path.iterdir())


@pytest.mark.peers
@pytest.mark.lens
@pytest.mark.filterwarnings("ignore")
def test_transformer_lens_makes_a_round_trip_and_what_we_lack_is_refused(tmp_path):
    model = {"n_layers": 2, "activation": "gelu", "n_heads": 4, "positions": "rotary"}
    run = planted("c2:ar,tiny", tmp_path / "run", {"model": model})
    models = [arithjax.to_hooked_transformer(run, seed) for seed in run.seeds]
    again = arithjax.from_hooked_transformer("c2:ar,tiny", models, tmp_path / "again")
    assert_same(again.params(), run.params())
    assert again.config.model == run.config.model
    models[1].add_hook("blocks.0.attn.hook_pattern", lambda pattern, hook: pattern**2)
    with pytest.raises(ArithjaxError, match="logits differ"):
        arithjax.from_hooked_transformer("c2:ar,tiny", models, tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.mark.peers
@pytest.mark.lens
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "setting",
    [
        {"attention_dir": "bidirectional"},
        {"eps": 0.1},
        {"act_fn": "gelu_new"},
    ],
)
def test_a_setting_that_we_lack_is_named(setting, tmp_path):
    config = arithjax.preset("c2:ar,tiny", {"seeds": 0})
    model = lens.build(lens_settings(arithjax.config.resolve(config)) | setting)
    ((name, value),) = setting.items()
    with pytest.raises(ArithjaxError, match=f"has {name}={value}"):
        arithjax.from_hooked_transformer(config, model, tmp_path)


def test_other_weights_cannot_pose_as_the_stored_run(ar, tmp_path):
    control = ar.untrained()
    for call in (
        lambda: control.metrics,
        lambda: arithjax.analyze(control, "thresholds"),
        lambda: arithjax.merge([control, ar], tmp_path / "all"),
        lambda: arithjax.to_safetensors(control),
    ):
        with pytest.raises(ArithjaxError, match="with_params or untrained"):
            call()
    described = (arithjax.to_safetensors(control, tmp_path / "out") / "config.json").read_text()
    assert '"step": null' in described


def test_tokens_keep_a_seed_axis_and_a_tuple_is_one_problem(ar):
    sets = ar.training_set
    assert_same(ar.tokens(sets), np.stack([ar.tokens(sets.take(index)) for index in (0, 1)]))
    assert ar.token_labels((12, 30)) == ar.token_labels("12+30")
