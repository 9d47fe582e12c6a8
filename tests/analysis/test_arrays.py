"""Each analysis's function of arrays, on synthetic data with a known answer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.svm import LinearSVC

import arithjax
from arithjax.analysis import gaussian
from arithjax.analysis.alignment import eligible_groups, linear_alignment
from arithjax.analysis.failures import classify
from arithjax.analysis.geometry import group_similarities
from arithjax.analysis.predictability import conditional_entropy
from arithjax.analysis.probes import fit_probe
from arithjax.analysis.representation import checkpoint_cosine, participation_ratio
from arithjax.analysis.steering import carry_direction, flip_rate
from arithjax.analysis.svm import fit_svm
from arithjax.analysis.svm_decoding import svm_accuracy
from arithjax.analysis.thresholds import steps_to_threshold
from arithjax.errors import NotEnoughData


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_failure_kinds_wrap_around_and_depend_on_the_carry():
    predicted, true, carry = np.array([[9, 0, 4, 6, 5], [0, 9, 5, 5, 5], [1, 0, 0, 1, 1]])
    assert np.array(classify(predicted, true, carry, 10), int).tolist() == [
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 1, 1, 0],
    ]
    assert flip_rate(predicted, true, carry, 10) == 0.4


def test_geometry_weighs_groups_equally():
    vectors = np.array([[1, 0, 1], [1, 0, -1]] + [[0, 1, 0]] * 7)
    assert group_similarities(vectors, [0, 0] + [1] * 7) == pytest.approx(
        (0.5**0.5, (0.5**0.5 + 1) / 2)
    )


def test_the_svm_finds_what_is_linear_and_nothing_else(rng):
    labels = rng.integers(4, size=600)
    vectors = np.eye(4)[labels] + 0.05 * rng.normal(size=(600, 4))
    assert svm_accuracy(vectors, labels) == 1
    assert svm_accuracy(vectors, rng.permutation(labels)) == pytest.approx(0.25, abs=0.07)
    with pytest.raises(NotEnoughData):
        svm_accuracy(vectors[:6], labels[:6])


@pytest.mark.parametrize(
    ("width", "signal", "scale"), [(8, 0, 1), (8, 1, 0.01), (8, 5, 1), (8, 3, 30), (200, 0, 1)]
)
def test_the_svm_has_scikit_learns_weights(rng, width, signal, scale):
    labels = rng.choice([1, 4, 5], size=150)
    vectors = scale * (signal * np.eye(width)[labels] + rng.normal(size=(150, width)) + 1)
    reference = LinearSVC(dual=False, tol=1e-12, max_iter=10**6).fit(vectors, labels)
    expected = np.column_stack([reference.coef_, reference.intercept_])
    np.testing.assert_allclose(fit_svm(vectors, labels), expected, atol=1e-3 * abs(expected).max())


def test_alignment_recovers_a_planted_share_and_skips_small_groups(rng):
    side, groups = np.arange(6000) % 2, np.repeat([0, 1, 2], [3000, 2995, 5])
    # The sides lie 2 apart, for a variance of 1; four other directions have 1/16 each.
    vectors = np.column_stack([2 * side, 0.25 * rng.normal(size=(6000, 4))]) + 50 * groups[:, None]
    result = linear_alignment(vectors, side, groups)
    assert result == pytest.approx((0.8, 1, 0.8, 2), abs=0.01)
    np.testing.assert_allclose(
        carry_direction(eligible_groups(vectors, side, groups)), [2, 0, 0, 0, 0], atol=0.03
    )
    with pytest.raises(NotEnoughData):
        linear_alignment(vectors[:5], side[:5], groups[:5])


def test_pc1_is_told_apart_from_the_carry_direction(rng):
    side = np.arange(4000) % 2
    vectors = np.column_stack([side, np.repeat(rng.normal(0, 2, 2000), 2)])
    result = linear_alignment(vectors, side, 0 * side)
    assert result.linear_alignment == pytest.approx(PCA().fit(vectors).explained_variance_ratio_[0])
    assert result.pc1_cosine < 0.01
    assert result.direction_share == pytest.approx(1 - result.linear_alignment, abs=1e-6)


def test_theorem_6_2():
    error_rate = arithjax.analysis.gaussian.error_rate
    np.testing.assert_allclose(error_rate([0.674, 0.916], 256, 4), [0.054901, 0.024099], atol=1e-6)
    assert (error_rate(1, 256, 4), error_rate(0, 256, 4), error_rate(0.5, 256, 0)) == (0, 0.5, 0)
    for arguments in (1.1, 256, 4), (0.5, 1, 4), (0.5, 256, -1), (np.nan, 256, 4):
        with pytest.raises(ValueError, match="must be"):
            error_rate(*arguments)


def test_both_formulas_agree_with_monte_carlo(rng):
    check = gaussian.theory_check(16, 4, [0.2, 0.7])
    np.testing.assert_allclose(check.formula, check.monte_carlo, atol=0.012)
    factor, (true, learned) = rng.normal(size=(6, 6)), rng.normal(size=(2, 6))
    arguments = true, learned, factor @ factor.T
    assert gaussian.general_error_rate(*arguments) == pytest.approx(
        gaussian.monte_carlo_error_rate(*arguments), abs=0.012
    )


def test_a_perturbed_boundary_on_gaussian_data_errs_as_predicted(rng):
    vectors = rng.normal(size=(20_000, 9)) * np.sqrt([0.6] + [0.05] * 8)
    (group,) = eligible_groups(vectors, vectors[:, 0] > 0, np.zeros(20_000))
    errors = gaussian.perturbed_boundary(group, 2, rng)
    np.testing.assert_allclose(list(errors.values()), gaussian.error_rate(0.6, 9, 2), atol=0.01)


def test_probes_do_not_leak_and_their_weights_undo_the_scaling(rng):
    vectors = rng.normal(size=(2000, 3)) * [1, 100, 1]
    labels = vectors @ [1, 0.01, 0] > 0
    probe = fit_probe(vectors, labels)
    assert probe.accuracy > 0.97
    np.testing.assert_allclose(
        probe.weights[0] / probe.weights[0, 0], [1, 0.01, 0], atol=0.03, rtol=0.1
    )
    # With more features than rows, scoring on the fitted rows would give 1.
    assert fit_probe(rng.normal(size=(400, 500)), rng.permutation(labels[:400])).accuracy < 0.65

    scored = np.random.default_rng(0).permutation(2000)[1600:]
    vectors[scored] *= 1000
    np.testing.assert_array_equal(fit_probe(vectors, labels).weights, probe.weights)


def test_participation_ratio_and_checkpoint_cosine(rng):
    vectors = rng.normal(size=(20_000, 4))
    assert participation_ratio(vectors + 9) == pytest.approx(4, abs=0.01)
    assert participation_ratio(vectors * [2, 1, 0, 0]) == pytest.approx(25 / 17, abs=0.02)
    assert participation_ratio(np.ones((5, 4))) == 0
    assert checkpoint_cosine(vectors, -3 * vectors) == pytest.approx(-1)


def test_thresholds_and_entropy():
    values = [0, 0.7, 0.5, 0.9, 0, 0.6, 0.699999, 0.1]
    curves = pd.DataFrame(
        {"seed": np.repeat([3, 5], 4), "step": [0, 10, 20, 30] * 2, "value": values}
    )
    assert steps_to_threshold(curves, 0.7).fillna(-1).to_dict() == {3: 10, 5: -1}
    assert conditional_entropy([0, 0, 1, 1], [0, 1, 1, 1]) == pytest.approx(0.5)
