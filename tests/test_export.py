import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_same, cli, loss_of, planted, random_params, trainer

import arithjax
from arithjax import ArithjaxError, backend, lens
from arithjax.config import resolve
from arithjax.ensemble import trees
from arithjax.export import lens_settings
from arithjax.toolkit.samples import answer_input

ignore_peer_warnings = pytest.mark.filterwarnings("ignore")


def test_safetensors_hold_one_seeds_weights_and_config(collatz, capsys, tmp_path):
    command = "export", "--workdir", collatz.path, "--output", tmp_path, "--step=10"
    assert cli(capsys, *command, "--seed=1")[0] == cli(capsys, *command, "--seed=1")[0] == 0
    expected = {path: leaf[1] for path, leaf in trees.leaves(collatz.params(10)).items()}
    assert_same(safetensors.numpy.load_file(tmp_path / "model.safetensors"), expected)
    assert json.loads((tmp_path / "config.json").read_text())["config"]["task"]["base"] == 8
    assert "holds something else" in cli(capsys, *command, "--seed=0")[2]
    assert "no seed 5" in cli(capsys, *command, "--seed=5")[2]
    with pytest.raises(ArithjaxError, match="single_stack"):
        arithjax.to_hooked_transformer(collatz)


@pytest.mark.peers
@pytest.mark.lens
@ignore_peer_warnings
@pytest.mark.parametrize(
    ("spec", "model"),
    [
        ("c2:ar,tiny", {"d_model": 256, "d_mlp": 512}),
        ("c2:mdm,tiny", {"n_layers": 2, "positions": "sinusoidal"}),
        ("c2:ar,tiny", {"activation": "gelu", "positions": "rotary", "init_scale": 2}),
        ("c2:mdm,tiny", {"activation": "silu", "positions": "none", "norm": "none"}),
        ("c2:ar,tiny", {"d_mlp": 0, "n_layers": 2}),
    ],
)
def test_transformer_lens_gives_our_logits(tmp_path, spec, model):
    import torch

    run = planted(spec, tmp_path, {"model": model}, scale=model.get("d_model", 16) ** -0.5)
    problems = run.held_out.take(slice(16))
    theirs = arithjax.to_hooked_transformer(run, seed=1)(torch.tensor(run.tokens(problems)))
    np.testing.assert_allclose(
        theirs.detach(),
        run.activations(problems, "logits", answer_input=answer_input(run))["logits"][1],
        atol=1e-4,
    )


@pytest.mark.peers
@ignore_peer_warnings
def test_the_benchmarks_encoder_decoder_peer_is_our_model():
    from arithjax.benchmark import peers

    one = trainer("collatz:tiny")
    params, batch = random_params(one.network.shapes), one.data.held_out.take(slice(16))
    model = peers.build(one.config, "plain", "cpu")
    state = {
        "unembed.weight": params["decoder"]["unembed"]["kernel"].T,
        "unembed.bias": params["decoder"]["unembed"]["bias"],
    }
    for index, half in enumerate(("encoder", "decoder")):
        stack, layer, prefix = (
            params[half],
            params[half]["layer_0"],
            f"transformer.{half}.layers.0.",
        )
        state |= {
            f"tokens.{index}.weight": stack["embed"]["token"],
            f"positions.{index}.weight": stack["embed"]["position"],
        }
        attentions = {"self_attn": "attention"} | (
            {"multihead_attn": "cross_attention"} if index else {}
        )
        norms = {
            f"{prefix}norm{n}": layer[f"{part}_norm"]
            for n, part in enumerate([*attentions.values(), "mlp"], 1)
        }
        for name, norm in (norms | {f"transformer.{half}.norm": stack["final_norm"]}).items():
            state |= {f"{name}.weight": norm["scale"], f"{name}.bias": norm["bias"]}
        dense = {"linear1.": layer["mlp"]["hidden"], "linear2.": layer["mlp"]["output"]}
        for theirs, ours in attentions.items():
            dense |= {
                f"{theirs}.in_proj_": fused(layer[ours]),
                f"{theirs}.out_proj.": layer[ours]["output"],
            }
        for name, weights in dense.items():
            state |= {
                f"{prefix}{name}weight": weights["kernel"].T,
                f"{prefix}{name}bias": weights["bias"],
            }
    assert_peer_has_our_loss(model, state, one, params, batch)


@pytest.mark.peers
@ignore_peer_warnings
@pytest.mark.parametrize(
    "model", [{}, {"activation": "gelu", "positions": "rotary", "norm": "none"}]
)
def test_the_benchmarks_plain_peer_is_our_model(model):
    from arithjax.benchmark import peers

    one = trainer("c2:ar,tiny", {"model": model})
    params, batch = random_params(one.network.shapes), one.data.held_out.take(slice(16))
    layer, state = params["layer_0"], {f"{name}s.weight": x for name, x in params["embed"].items()}
    dense = {
        "unembed": params["unembed"],
        "blocks.0.attention_in": fused(layer["attention"]),
        "blocks.0.attention_out": layer["attention"]["output"],
        "blocks.0.mlp_in": layer["mlp"]["hidden"],
        "blocks.0.mlp_out": layer["mlp"]["output"],
    }
    for name, weights in dense.items():
        state |= {f"{name}.weight": weights["kernel"].T, f"{name}.bias": weights["bias"]}
    for name, norm in (params | {f"blocks.0.{key}": x for key, x in layer.items()}).items():
        if name.endswith("norm"):
            state |= {f"{name}.weight": norm["scale"], f"{name}.bias": norm["bias"]}
    assert_peer_has_our_loss(peers.build(one.config, "plain", "cpu"), state, one, params, batch)


@pytest.mark.peers
@pytest.mark.lens
@ignore_peer_warnings
def test_the_benchmarks_transformer_lens_peer_freezes_what_we_do_and_trains(monkeypatch):
    from arithjax.benchmark import peers

    one = trainer("retrain:ar,tiny", {"init.copy": ()})
    model = peers.build(one.config, "transformer_lens", "cpu")
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    expected = sum(x.size for x in jax.tree.leaves(one.trainable_shapes))
    if not lens.version().startswith("3."):
        # A native bridge keeps the unembedding's bias in a buffer.
        expected -= one.network.layout.vocab_size
    assert sum(weight.numel() for weight in trainable) == expected

    before = [weight.detach().clone() for weight in trainable]
    monkeypatch.setattr(peers, "build", lambda *_: model)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    peers.setup(one.config, "transformer_lens", compiled=False, graphed=False, threads=1)(2)
    assert not any(old.equal(new) for old, new in zip(before, trainable, strict=True))


@pytest.mark.peers
@pytest.mark.lens
@ignore_peer_warnings
@pytest.mark.parametrize(
    "settings",
    [
        {"normalization_type": "LNPre"},
        {"positional_embedding_type": "rotary", "rotary_adjacent_pairs": True},
    ],
)
def test_a_model_that_was_made_in_transformer_lens_is_imported(settings, tmp_path):
    import torch

    config = arithjax.preset("c2:ar,tiny", {"seeds": 0})
    model = lens.build(lens_settings(resolve(config)) | settings)
    with torch.no_grad():
        for index, weight in enumerate(model.parameters()):
            weight.normal_(0, 0.3, generator=torch.Generator().manual_seed(index))
        run = arithjax.from_hooked_transformer(config, model, tmp_path)
        theirs = model(torch.tensor(run.tokens("15+27")).long())
    np.testing.assert_allclose(
        theirs, run.activations("15+27", "logits", answer_input="true")["logits"][0], atol=1e-4
    )


def fused(attention):
    parts = [attention[name] for name in ("query", "key", "value")]
    return {kind: np.hstack([part[kind] for part in parts]) for kind in ("kernel", "bias")}


def assert_peer_has_our_loss(model, state, one, params, batch):
    import torch

    from arithjax.benchmark import peers

    model.load_state_dict({name: torch.tensor(np.array(value)) for name, value in state.items()})
    layout, batch = one.network.layout, jax.device_put(batch)
    arrays = batch.prompt, layout.tokens(*batch), layout.targets(*batch)
    theirs = peers.loss(layout)(model, *(torch.tensor(np.array(x)).long() for x in arrays))
    ours = backend.jit(lambda: loss_of(one, params, batch))()
    assert theirs.item() == pytest.approx(ours.item(), rel=1e-5)
