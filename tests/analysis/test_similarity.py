"""Matching heads between seeds, and CKA, on seeds that differ only in their heads' order."""

import jax
import numpy as np
import pytest
from helpers import planted, random_params

import arithjax
from arithjax.analysis import similarity
from arithjax.toolkit.plots import select


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Seed 1 is seed 0, with its head h in place (h + 1) % 4."""
    settings = {"model.n_heads": 4, "task.digits": 2}
    run = planted("c2:ar,tiny", tmp_path_factory.mktemp("twins"), settings)
    params = jax.tree.map(lambda x: np.array([x[0], x[0]]), random_params(run.params()))
    attention = params["layer_0"]["attention"]
    for name in "query", "key", "value":
        for leaf in attention[name].values():
            leaf[1] = np.roll(leaf[1], 4, axis=-1)
    attention["output"]["kernel"][1] = np.roll(attention["output"]["kernel"][1], 4, axis=0)
    return run.with_params(params)


@pytest.mark.parametrize(
    ("name", "metric"),
    [("patching", "effect"), ("attribution", "direct_logit"), ("attention", "attention")],
)
def test_permuted_heads_are_matched_before_any_mean(twins, name, metric):
    matched, own = (arithjax.analyze(twins, name, heads=x, size=20) for x in ("matched", "own"))
    assert select(matched, "own_head").value.tolist() == [0, 1, 2, 3, 1, 2, 3, 0]
    assert select(matched, "head_match").value.tolist() == pytest.approx([1] * 4)
    assert select(matched, "head_match_by_chance").value.max() < 0.9
    gaps = [
        np.ptp(select(x, metric).value.to_numpy().reshape(2, -1), axis=0).max()
        for x in (matched, own)
    ]
    assert gaps[0] < 1e-3 < gaps[1]


def test_cka_sees_through_permuted_heads_and_follows_training(twins, ar):
    assert select(arithjax.analyze(twins, "similarity"), "cka").value.tolist() == pytest.approx(
        [1] * 4
    )
    table = arithjax.analyze(ar, "similarity", step=(0, 20), site="post_mlp")
    early, late = (select(table, "cka_with_last", step=step).value for step in (0, 20))
    assert (early < 0.999).all()
    assert late.tolist() == pytest.approx([1, 1])
    assert select(table, "cka_between_seeds").value.max() < 0.99


def test_cka_is_the_normalised_unbiased_hsic_of_the_gram_matrices():
    def hsic(first, second):
        k, m = (v @ v.T * (1 - np.eye(30)) for v in (first, second))
        return (k * m).sum() + k.sum() * m.sum() / (29 * 28) - 2 * (k @ m).sum() / 28

    x, y = np.random.default_rng(0).normal(1, size=(2, 30, 5))
    expected = hsic(x, x + y) / (hsic(x, x) * hsic(x + y, x + y)) ** 0.5
    assert similarity.cka(*map(similarity.normalized, (x, x + y))) == pytest.approx(expected)
    assert similarity.normalized(np.ones((30, 5))) is None
    wide = np.random.default_rng(0).normal(size=(2, 50, 128))
    assert abs(similarity.cka(*map(similarity.normalized, wide))) < 0.06
