import numpy as np
import pandas as pd
import pytest
from scipy import stats

from arithjax.toolkit.statistics import (
    as_independent,
    clopper_pearson,
    correlation,
    estimate,
    verdict,
)


@pytest.mark.parametrize("seeds", [2, 9, 10, 30, 500])
def test_intervals_are_students_t_at_every_seed_count(seeds):
    values = np.random.default_rng(0).exponential(size=seeds)
    reference = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate(values)[2:4] == pytest.approx(tuple(reference))


def test_too_few_seeds_give_none_and_never_nan():
    assert estimate([0.5, np.nan]) == (0.5, None, None, None, 1)
    assert estimate([]) == (None, None, None, None, 0)
    assert correlation(pd.Series([1.0] * 10), pd.Series(range(10))).mean is None


@pytest.mark.parametrize(
    ("values", "threshold", "above", "expected"),
    [
        ([0.09, 0.1, 0.11, 0.1], 0, True, "supported"),
        ([0.09, 0.1, 0.11, 0.1], 0.16, True, "contradicted"),
        ([0.09, 0.1, 0.11, 0.1], 0.16, False, "supported"),
        ([0.09, 0.1, 0.11], 0, True, "inconclusive"),
        ([0.03, -0.04, 0.07, 0.02], 0, True, "inconclusive"),
        ([0, 0, 0, 0], 0, True, "inconclusive"),
        ([1] * 5, 0, True, "inconclusive"),
        ([1] * 6, 0, True, "supported"),
    ],
)
def test_verdicts(values, threshold, above, expected):
    assert verdict(estimate(values), threshold, above=above) == expected


def test_a_mean_over_pairs_gets_the_jackknifes_spread():
    points = np.random.default_rng(0).normal(size=(7, 3))
    alike, table = points @ points.T, pd.DataFrame()
    np.fill_diagonal(alike, np.nan)
    table.attrs["pairwise"] = ("cka",)
    without = [np.nanmean(np.delete(np.delete(alike, i, 0), i, 1)) for i in range(7)]
    found = as_independent(pd.Series(np.nanmean(alike, axis=1)), table, "cka")
    np.testing.assert_allclose(found, 7 * np.nanmean(alike) - 6 * np.array(without))


def test_correlations_pair_by_seed():
    x = pd.Series(np.arange(10.0))
    assert correlation(x[:9], x[:9]).mean is None
    assert correlation(x, (2 * x)[::-1]).mean == pytest.approx(1)


@pytest.mark.parametrize("successes", [0, 2720, 5000])
def test_clopper_pearson(successes):
    assert clopper_pearson(successes, 5000) == pytest.approx(
        tuple(stats.binomtest(successes, 5000).proportion_ci())
    )
