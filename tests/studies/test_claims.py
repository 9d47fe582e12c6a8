"""Planted tables of a world in which each paper is right: a flipped sign turns a verdict."""

import collections
import types

import numpy as np
import pandas as pd
import pytest

from arithjax.papers.addition import claims as addition_claims
from arithjax.papers.addition import conditions as addition
from arithjax.papers.collatz import claims as collatz_claims
from arithjax.papers.collatz import conditions as collatz
from arithjax.studies.results import Results

LAST, PLATEAU, SEEDS = 1000, 100, np.arange(8)


class World:
    def __init__(self, module, scale):
        self._module, self._scale, self._rows = module, scale, collections.defaultdict(list)

    def plant(self, analysis, name, metric, value, step=LAST, **groups):
        rows = {"seed": SEEDS, "step": step, "metric": metric, "value": value + SEEDS / 1e4}
        self._rows[analysis, name].append(pd.DataFrame(rows | groups))

    def results(self):
        tables, configs = collections.defaultdict(dict), {}
        for (analysis, name), parts in self._rows.items():
            tables[analysis][name] = pd.concat(parts)
            task = types.SimpleNamespace(name="gcd" if name.endswith("gcd") else "collatz")
            task.token_spec = types.SimpleNamespace(answer_length=8)
            configs[name] = types.SimpleNamespace(task=task, total_steps=LAST)
        labels = {one.name: one.label for one in self._module.conditions(self._scale)}
        return Results(self._scale, set(self._module.PARTS), labels, configs, tables)


def means_if_all_hold(module, world):
    results = world.results()
    claims = [*module.paper_claims(results), *module.further_claims(results)]
    assert not [claim.statement for claim in claims if claim.verdict != "supported"]
    return {claim.statement: claim.result.mean for claim in claims}


def test_the_collatz_claims():
    world = World(collatz, "quick")
    accuracy = {one.name: 0.8 for one in collatz.conditions("quick")}
    accuracy |= {"scratch": 0.6, "encoder_transplant": 0.9, "decoder_rewind": 0.95}
    accuracy |= {"decoder_transplant": 0.4, "random_encoder": 0.2, "base_2": 0.3, "base_3": 0.5}
    accuracy |= {"base_2_paper_optimizer": 0.1, "base_3_paper_optimizer": 0.15, "base_6": 0.98}
    accuracy |= {"depth_4": 0.9, "depth_2": 0.7, "width_control": 0.75, "collatz_to_gcd": 0.65}
    accuracy |= {"short_carry": 0.1, "carry_stratified": 0.03, "gcd_to_collatz": 0.25}
    for name, value in accuracy.items():
        for branch, shift in ("all", 0), ("even", 0.02), ("odd", -0.02):
            world.plant("accuracy", name, "exact_match", value + shift, branch=branch, kind=branch)
    soon = {"scratch": 800, "encoder_transplant": 200, "decoder_rewind": 100, "random_encoder": 900}
    for name, step in soon.items():
        world.plant("metrics", name, "held_out_accuracy", 0.75, step)
    world.plant("accuracy", "scratch", "train_exact_match", 0.99, PLATEAU)
    world.plant("accuracy", "scratch", "exact_match", 0.1, PLATEAU, branch="all")
    for target, metric, value in [
        ("parity", "accuracy", 0.95),
        ("parity", "untrained_accuracy", 0.7),
        ("bit_2", "accuracy", 0.9),
        ("bit_4", "accuracy", 0.6),
    ]:
        world.plant(
            "probes", "scratch", metric, value, PLATEAU, target=target, site="encoder.final"
        )
    for metric, value, step in (
        ("drop", 0.2, PLATEAU),
        ("random_drop", 0.01, PLATEAU),
        ("drop", 0.05, LAST),
    ):
        world.plant("erasure", "scratch", metric, value, step)
    world.plant("representation", "base_2", "participation_ratio", 1.1)

    expected = {
        "The parity probe runs ahead of accuracy": 0.85,
        "An encoder transplant speeds up grokking": 4,
        "Rewind shortens the plateau": 8,
        "A decoder transplant hurts": -0.2,
        "Bases divisible by 6 ease the odd branch": 0.03,
        "Accuracy dips at two decoder layers": 0.1,
        "A Collatz encoder transfers poorly to GCD": 0.15,
        "A tuned optimizer rescues base 3": 0.35,
    }
    means = means_if_all_hold(collatz_claims, world)
    assert {statement: means[statement] for statement in expected} == pytest.approx(expected)


@pytest.mark.parametrize("odd", [(0.9, 0.8, 0.7, 0.6), (0.6, 0.7, 0.8, 0.9)])
def test_a_steady_trend_with_depth_is_no_dip(odd):
    world = World(collatz, "quick")
    world.plant("accuracy", "width_control", "exact_match", 0.8, branch="odd")
    for depth, value in zip(collatz.DEPTHS, odd, strict=True):
        world.plant(
            "accuracy", collatz.depth_name(depth, "quick"), "exact_match", value, branch="odd"
        )

    *_, dip = collatz_claims._BY_PART["depth"](world.results())

    assert (dip.result.mean, dip.verdict) == (pytest.approx(-0.1), "contradicted")


def test_the_addition_claims():
    world = World(addition, "quick")
    at_six = {"ar_c2": 0.3, "mdm_c2": 0.5, "ar_resampled": 0.7, "mdm_resampled": 0.75}
    aligned = {"ar_c2": 0.5, "mdm_c2": 0.7, "ar_resampled": 0.9, "mdm_resampled": 0.95}
    others = {f"{name}_retrain": value + 0.1 for name, value in at_six.items()}
    others |= {"ar_c2_sequence": 0.2, "ar_resampled_sequence": 0.6, "mdm_c2_sequence": 0.45}
    for name, value in (at_six | others).items():
        for n in range(7):
            for decoder, loss in ("greedy", 0), ("random", 0), ("left_to_right", 0.1):
                found = 0.99 if n < 3 else value - loss
                world.plant("accuracy", name, "exact_match", found, decoder=decoder, n_carry=n)
            world.plant("accuracy", name, "lookback_baseline", 0.15, n_carry=n)
    for name, share in aligned.items():
        world.plant("alignment", name, "linear_alignment", share)
        world.plant("alignment", name, "pc1_cosine", 0.99)
        world.plant("gaussian_theory", name, "measured_error", 1 - share, perturbation_norm=4)
        for metric in "carry_state_share", "missed_carry_share", "failure_rate":
            world.plant("failures", name, metric, 1.1 - share / 2)
        for group in addition_claims.GROUPS:
            world.plant("geometry", name, "s_within", 0.9 if group == "pair" else 0.6, group=group)
        for site, value in ("post_attention", 0.2), ("post_mlp", 0.99):
            world.plant("svm_decoding", name, "accuracy", value, site=site)
        for metric, value in ("flip_rate", 0.9), ("random_flip_rate", 0.1):
            world.plant("steering", name, metric, value, strength=1)
        for metric, size, value in (
            ("interchange_accuracy", 1, 0.95),
            ("interchange_accuracy", 4, 0.96),
            ("random_interchange_accuracy", 1, 0.02),
            ("untrained_interchange_accuracy", 1, 0.08),
            ("pc1_cosine", 1, 0.97),
        ):
            world.plant("interchange", name, metric, value, dimensions=size)
    for name in "mdm_c2", "mdm_resampled":
        for decoder, setting, score, passes in (
            ("confidence", "tokens_per_step=1", 0.6, 8),
            ("confidence", "tokens_per_step=8", 0.595, 1),
            ("right_to_left", "tokens_per_step=1", 0.7, 8),
            ("threshold", "level=0.9", 0.61, 3),
        ):
            where = {"decoder": decoder, "setting": setting}
            world.plant("sampling", name, "exact_match", score, **where)
            world.plant("sampling", name, "forward_passes", passes, **where)
            for cascade in range(6):
                found = score if cascade >= 3 else 1
                world.plant(
                    "sampling", name, "exact_match_by_cascade", found, **where, cascade=cascade
                )

    expected = {
        "MDM on C2 keeps its accuracy in one pass": -0.005,
        "MDM on C2: on long cascades, the lowest digit first beats confidence": 0.1,
        "MDM beats AR when both train on the whole sequence": 0.25,
        "MDM beats AR on C2": 0.2,
        "Four directions add little to one": 0.01,
        "Resampled models beat MDM on C2": 0.225,
        "Resampling narrows MDM's lead": 0.15,
        "Resampling raises MDM's alignment": 0.25,
        "A loss on the whole sequence hurts AR": 0.1,
    }
    means = means_if_all_hold(addition_claims, world)
    assert {statement: means[statement] for statement in expected} == pytest.approx(expected)
