"""The presets really learn."""

import numpy as np
import pytest
from helpers import train

import arithjax
from arithjax.reporting.plots import select

pytestmark = pytest.mark.slow


def test_quick_mdm_decodes_in_every_order_and_its_carry_direction_is_causal(optimized, tmp_path):
    run = train(
        "c2:mdm,quick", tmp_path, {"seeds": (0, 1), "train.epochs": 100, "checkpoint.per_decade": 0}
    )
    table = select(arithjax.analyze(run, "accuracy", size=490), "exact_match", n_carry=[0, 1, 2])
    by_decoder = table.groupby("decoder").value.mean()
    assert len(by_decoder) == 6
    assert by_decoder.min() >= 0.85

    assert select(arithjax.analyze(run, "alignment"), "pc1_cosine").value.mean() >= 0.98
    svm = select(arithjax.analyze(run, "svm_decoding"), "accuracy").groupby("site").value.mean()
    assert svm["post_attention"] < 0.5 < 0.95 < svm["post_mlp"]
    flips = arithjax.analyze(run, "steering").query("strength == 1").groupby("metric").value.mean()
    assert flips["random_flip_rate"] < 0.3 < 0.8 < flips["flip_rate"]


def test_the_paper_scale_collatz_model_takes_steps(tmp_path):
    small_batch = {
        "seeds": 0,
        "train": {"batch_size": 8, "steps": 2},
        "eval": {"every": 1, "size": 2},
    }
    run = train("collatz:scratch", tmp_path, small_batch | {"checkpoint.per_decade": 0})
    before, after = (
        run.params(step)["encoder"]["layer_0"]["mlp"]["hidden"]["kernel"] for step in (0, 2)
    )
    assert np.isfinite(after).all()
    assert not np.array_equal(before, after)
