import json
import shutil

import jax
import numpy as np
import pytest
from helpers import assert_same, first_moments, train

from arithjax import ArithjaxError, preset
from arithjax import train as train_aloud
from arithjax.ensemble import trees
from arithjax.storage import RunDirectory


def changed(before, after):
    after = trees.leaves(after)
    return {
        path for path, leaf in trees.leaves(before).items() if not np.array_equal(leaf, after[path])
    }


def test_retraining_keeps_frozen_weights_bit_identical_under_weight_decay(ar_copy, ar, tmp_path):
    overrides = {"init.run": ar_copy, "optimizer.weight_decay": 1, "train.steps": 50}
    run = train("retrain:ar,tiny", tmp_path / "child", overrides)
    assert_same(run.params(0), ar.params())
    trained = {
        path
        for path in trees.leaves(ar.params())
        if "mlp" in path or path.startswith(("final", "unembed"))
    }
    assert changed(ar.params(), run.params()) == trained
    assert set(trees.leaves(first_moments(RunDirectory(run.path).resume.read(50)))) == trained

    # The parent is known by its weights: it may move or go, but not change.
    moved = shutil.move(ar_copy, tmp_path / "moved")
    train("retrain:ar,tiny", run.path, overrides)
    train("retrain:ar,tiny", run.path, overrides | {"init.run": moved})
    train("c2:ar,tiny", moved, {"train.epochs": 6})
    with pytest.raises(ArithjaxError, match=r"init\.run gives other weights"):
        train("retrain:ar,tiny", run.path, overrides | {"init.run": moved})


@pytest.mark.parametrize(
    ("variant", "frozen", "encoder_step", "decoder_step"),
    [
        ("encoder_transplant", "encoder", 20, 0),
        ("decoder_transplant", "decoder", 0, 20),
        ("decoder_rewind", "encoder", 20, 1),
        ("random_encoder", "encoder", 0, 0),
    ],
)
def test_each_seed_is_grafted_from_its_own_source_seed(
    collatz, tmp_path, variant, frozen, encoder_step, decoder_step
):
    source = {} if variant == "random_encoder" else {"init.run": collatz.path}
    run = train(f"collatz:{variant},tiny", tmp_path, source | {"seeds": (1, 0)})
    expected = {
        "encoder": collatz.params(encoder_step)["encoder"],
        "decoder": collatz.params(decoder_step)["decoder"],
    }
    assert_same(run.params(0), jax.tree.map(lambda leaf: leaf[::-1], expected))
    assert {path.split(".")[0] for path in changed(run.params(0), run.params())} == set(
        expected
    ) - {frozen}
    parent = json.loads((tmp_path / "run.json").read_text())["parent"]
    assert (parent and parent["run"]) == (str(collatz.path) if source else None)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"model.d_model": 32}, "model.d_model is 16 there and 32 here"),
        ({"model.n_heads": 4}, "model.n_heads"),
        ({"model.d_mlp": 8}, "model.d_mlp"),
        ({"model.n_layers": 2}, "model.n_layers"),
        ({"task.digit_order": "lsd_first"}, "task.digit_order"),
        ({"seeds": 7}, r"seeds \[7\]"),
        ({"init.copy": "encoder@3"}, "step 3"),
        ({"init.copy": "encodr"}, "Did you mean 'encoder'"),
    ],
)
def test_a_graft_that_does_not_fit_is_refused_by_field(collatz, tmp_path, overrides, named):
    with pytest.raises(ArithjaxError, match=named):
        train(
            "collatz:encoder_transplant,tiny",
            tmp_path / "run",
            {"init.run": collatz.path} | overrides,
        )
    assert not list(tmp_path.iterdir())


def test_layers_cross_to_another_base_beside_fresh_embeddings(collatz, tmp_path):
    layers = "encoder.layer_*", "encoder.final_norm"
    overrides = {"task.base": 24, "init": {"run": collatz.path, "copy": layers, "freeze": layers}}
    run = train("collatz:scratch,tiny", tmp_path, overrides)
    for part in "layer_0", "final_norm":
        assert_same(run.params()["encoder"][part], collatz.params()["encoder"][part])
    trained = changed(run.params(0)["encoder"], run.params()["encoder"])
    assert trained == {"embed.token", "embed.position"}
    # The source's training problems are no test problems here, however they are spelled.
    assert run.task.decode(run.held_out) == collatz.task.decode(collatz.held_out)


def test_tokens_cross_by_name_and_positions_by_index_from_ar_to_mdm(ar, tmp_path, capsys):
    own = {"init": {"run": ar.path, "copy": ("embed", "layer_0", "unembed")}, "train.steps": 1}
    run = train_aloud(preset("subtraction:mdm,tiny", own | {"task.digits": 8}), tmp_path)
    old, new, fresh = ar.params(), run.params(0), run.untrained().params()
    there, here = (one.task.token_spec.vocabulary for one in (ar, run))

    def entries(params, token):
        unembed = params["unembed"]
        return (
            params["embed"]["token"][:, token],
            unembed["kernel"][..., token],
            unembed["bias"][:, token],
        )

    assert there["+"] == here["-"]
    for name in here.names:
        expected = entries(fresh, here[name]) if name == "-" else entries(old, there[name])
        assert_same(entries(new, here[name]), expected)
    assert_same(new["embed"]["position"][:, :25], old["embed"]["position"])
    assert_same(new["embed"]["position"][:, 25:], fresh["embed"]["position"][:, 25:])
    said = "Starting fresh: final_norm; the tokens '-'; positions 25 to 29."
    assert said in capsys.readouterr().err
    assert run.lineage.fresh["tokens"] == ["-"]


def test_a_token_keeps_its_weights_when_its_id_changes(collatz, tmp_path):
    overrides = {"task.base": 24, "init": {"run": collatz.path, "copy": "*"}, "train.steps": 1}
    run = train("collatz:scratch,tiny", tmp_path, overrides)
    old, new = collatz.params()["decoder"], run.params(0)["decoder"]
    # Eight digits, and then <pad>, <bos> and <eos>.
    moved = [*range(8), 24, 25, 26]
    assert_same(new["embed"]["token"][:, moved], old["embed"]["token"])
    assert_same(new["unembed"]["kernel"][..., moved], old["unembed"]["kernel"])
    assert run.lineage.fresh["tokens"] == list(map(str, range(8, 24)))
