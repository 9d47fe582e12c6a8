import json

import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_same, cli, learner, random_params, train

import arithjax
from arithjax import ArithjaxError
from arithjax.training import paths

ignore_peer_warnings = pytest.mark.filterwarnings("ignore")


def test_safetensors_hold_one_seeds_weights_and_config(collatz, capsys, tmp_path):
    command = "export", "--workdir", collatz.path, "--output", tmp_path, "--step=10"
    assert cli(capsys, *command, "--seed=1")[0] == cli(capsys, *command, "--seed=1")[0] == 0
    expected = {path: leaf[1] for path, leaf in paths.leaves(collatz.params(10)).items()}
    assert_same(safetensors.numpy.load_file(tmp_path / "model.safetensors"), expected)
    assert json.loads((tmp_path / "config.json").read_text())["config"]["task"]["base"] == 8
    assert "holds something else" in cli(capsys, *command, "--seed=0")[2]
    assert "no seed 5" in cli(capsys, *command, "--seed=5")[2]
    with pytest.raises(ArithjaxError, match="single_stack"):
        arithjax.to_hooked_transformer(collatz)


@pytest.mark.peers
@ignore_peer_warnings
@pytest.mark.parametrize(
    ("spec", "model"),
    [
        ("c2:ar,tiny", {"d_model": 256, "d_mlp": 512}),
        ("c2:mdm,tiny", {"n_layers": 2, "positions": "sinusoidal"}),
    ],
)
def test_transformer_lens_gives_our_logits(tmp_path, spec, model):
    import torch

    run = train(spec, tmp_path, {"model": model, "train.steps": 5, "optimizer.learning_rate": 0.01})
    problems = run.held_out.take(slice(16))
    theirs = arithjax.to_hooked_transformer(run, seed=1)(torch.tensor(run.tokens(problems)))
    np.testing.assert_allclose(
        theirs.detach(), run.activations(problems, "logits")["logits"][1], atol=1e-4
    )


@pytest.mark.peers
@ignore_peer_warnings
def test_the_benchmarks_encoder_decoder_peer_is_our_model():
    import torch

    from arithjax import backend
    from arithjax.benchmark.peers import encoder_decoder

    one = learner("collatz:tiny")
    params, batch = random_params(one.shapes), one.held_out.take(slice(16))
    model, loss = encoder_decoder(one, "cpu")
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
            fused = {
                k: np.hstack([layer[ours][n][k] for n in ("query", "key", "value")])
                for k in ("kernel", "bias")
            }
            dense |= {f"{theirs}.in_proj_": fused, f"{theirs}.out_proj.": layer[ours]["output"]}
        for name, weights in dense.items():
            state |= {
                f"{prefix}{name}weight": weights["kernel"].T,
                f"{prefix}{name}bias": weights["bias"],
            }
    model.load_state_dict({name: torch.tensor(np.array(value)) for name, value in state.items()})
    theirs = loss(*(torch.tensor(part, dtype=torch.long) for part in batch)).item()
    assert theirs == pytest.approx(
        backend.jit(one.objective.loss)(params, batch, None).item(), rel=1e-5
    )
