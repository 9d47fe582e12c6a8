"""The presets really learn."""

import jax
import numpy as np
import pytest
from helpers import draw, random_params, start_state, train, trainer

import arithjax
from arithjax import backend
from arithjax.toolkit.plots import select

pytestmark = pytest.mark.long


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


def test_the_paper_scale_collatz_model_takes_steps():
    one = trainer("collatz:scratch", {"seeds": 0})
    constants, state = start_state(one, random_params(one.network.shapes, 0.05))
    step, batch, totals = backend.jit(one.step), draw(one, 4), [0]
    for index in 4001, 4002, 4003:
        state, _ = jax.device_get(step(state, constants, batch, None, index))
        totals.append(state.loss_sum)
    first, *_, last = np.diff(totals)
    assert 0 < last < first


def test_the_quick_grokking_preset_fits_long_before_it_generalises(optimized, tmp_path):
    overrides = {"train.steps": 1500, "checkpoint": {"per_decade": 0, "every": None}}
    table = arithjax.analyze(
        train("grokking:quick", tmp_path, overrides), "thresholds", thresholds=0.99
    )
    fitted, grokked = (
        select(table, "steps", split=x).value.to_numpy() for x in ("train", "held_out")
    )
    assert len(fitted) == len(grokked) == 2
    assert (grokked >= 5 * fitted).all()
