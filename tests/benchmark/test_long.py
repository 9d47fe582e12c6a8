"""The benchmark's rows for long sequences, whose peers must do the work that we do."""

import json

import jax
import numpy as np
import pytest
from helpers import loss_of, random_params

import arithjax
from arithjax import backend
from arithjax.benchmark import contest, evaluation, repeats
from arithjax.benchmark.scripts import with_arithjax
from arithjax.benchmark.workloads import WORKLOADS
from arithjax.errors import ArithjaxError
from arithjax.training.step import Trainer


def tiny(workload, changes):
    return WORKLOADS[workload].config("tiny", "float32", 1, {"model.n_layers": 1} | changes)


def peer_with(params, config):
    """Returns the plain PyTorch peer of a one-layer model, with our weights."""
    import torch

    from arithjax.benchmark import peers

    layer = params["layer_0"]
    projections = [layer["attention"][name] for name in ("query", "key", "value")]
    dense = {
        "unembed": params["unembed"],
        "blocks.0.attention_in": jax.tree.map(lambda *parts: np.hstack(parts), *projections),
        "blocks.0.attention_out": layer["attention"]["output"],
        "blocks.0.mlp_in": layer["mlp"]["hidden"],
        "blocks.0.mlp_out": layer["mlp"]["output"],
    }
    norms = {
        "final_norm": params["final_norm"],
        "blocks.0.attention_norm": layer["attention_norm"],
        "blocks.0.mlp_norm": layer["mlp_norm"],
    }
    state = {f"{name}s.weight": table for name, table in params["embed"].items()}
    for name, weights in dense.items():
        state |= {f"{name}.weight": weights["kernel"].T, f"{name}.bias": weights["bias"]}
    for name, norm in norms.items():
        state |= {f"{name}.weight": norm["scale"], f"{name}.bias": norm["bias"]}
    model = peers.build(config, "plain", "cpu")
    model.load_state_dict({name: torch.tensor(np.array(array)) for name, array in state.items()})
    return model


@pytest.mark.peers
def test_the_peer_hides_padding_and_has_our_masked_diffusion_loss():
    from arithjax.benchmark import peers

    # An answer of one token is always masked, so neither side's random masks matter.
    one = Trainer(tiny("padded_mdm", {"task.answer_length": 1}))
    layout = one.network.layout
    params = random_params(one.network.shapes)
    batch = one.data.held_out.take(slice(16))
    assert len(set(layout.shift(batch.prompt).tolist())) > 1

    tensors = peers.as_tensors(layout, batch, "cpu")
    theirs = peers.loss(layout)(peer_with(params, one.config), *tensors)
    ours = backend.jit(lambda: loss_of(one, params, jax.device_put(batch)))()
    assert theirs.item() == pytest.approx(ours.item(), rel=1e-5)


@pytest.mark.peers
def test_the_peers_evaluation_has_our_loss_in_uneven_chunks():
    from arithjax.benchmark import peer_evaluation, peers

    one = Trainer(tiny("shape_l", {"task.constant_answer": True}))
    layout = one.network.layout
    params = random_params(one.network.shapes)
    batch = one.data.held_out.take(slice(16))
    tokens = peers.as_tensors(layout, batch, "cpu").tokens
    model = peer_with(params, one.config)

    theirs = peer_evaluation.scores(model, layout, tokens, 5, with_loss=True)
    ours = backend.jit(lambda: loss_of(one, params, jax.device_put(batch)))()
    assert theirs == (0, pytest.approx(ours.item(), rel=1e-5))
    model.unembed.bias.data[0] = 100
    assert peer_evaluation.scores(model, layout, tokens, 5, with_loss=False).accuracy == 1


@pytest.mark.long
def test_evaluations_share_is_refused_unless_the_model_answers_rightly(monkeypatch):
    config = tiny("shape_l", {"task.constant_answer": True})
    assert 0 < evaluation.share(config, 1, 1)["evaluation %"] < 100
    monkeypatch.setattr(evaluation, "_WINNING_BIAS", 0.0)
    with pytest.raises(ArithjaxError, match="not the worst case"):
        evaluation.share(config, 1, 1)


def test_a_brief_lineup_has_only_eager_plain_pytorch(monkeypatch):
    monkeypatch.setattr(contest.host, "cpu_count", lambda: 2)
    listed = contest.entries(tiny("shape_l", {}), "cpu", 1, peers=True, lineup="brief")
    names = [entry.name for entry in listed]
    assert names == ["arithjax", "plain PyTorch", "plain PyTorch, a process a core"]


def test_transformer_lens_is_left_out_where_it_cannot_hide_padding(monkeypatch):
    monkeypatch.setattr(contest.lens, "version", lambda: "4.5.0")

    def names(workload):
        return {entry.name for entry in contest.entries(tiny(workload, {}), "cpu", 1, peers=True)}

    assert {"plain PyTorch", "TransformerLens"} <= names("shape_l")
    assert "TransformerLens" not in names("padded_mdm")


@pytest.mark.parametrize(
    ("require_same", "ours", "theirs"),
    [
        (repeats._require_same_answers, ["1 2"], ["1 3"]),
        (repeats._require_same_activations, [[0.0, 1.0]], [[0.0, 1.01]]),
        (repeats._require_same_activations, [[0.0]], [[np.nan]]),
    ],
)
def test_a_peer_that_disagrees_fails_the_benchmark(require_same, ours, theirs):
    with pytest.raises(ArithjaxError, match="differ"):
        require_same(ours, theirs)


@pytest.mark.peers
@pytest.mark.lens
@pytest.mark.filterwarnings("ignore")
def test_transformer_lens_gives_our_activations_and_our_ablated_answers(tmp_path):
    from arithjax.benchmark.scripts import with_lens

    repeats._prepare(tiny("shape_l", repeats.SHORT_RUN), tmp_path)
    job = json.loads((tmp_path / "job.json").read_text()) | {"calls": 1}
    (tmp_path / "job.json").write_text(json.dumps(job))

    ours = with_arithjax.ablated_predict(tmp_path)["value"]
    assert ours == with_lens.ablated_predict(job, tmp_path)["value"]
    assert ours != arithjax.load(tmp_path / "run").predict(job["problem"])[:, 0].tolist()
    repeats._require_same_activations(
        with_arithjax.activations(tmp_path)["value"], with_lens.activations(job, tmp_path)["value"]
    )
