"""Tests of the difference between two sets of seeds."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from arithjax.toolkit.statistics import all_tie, sign_test

_Z_TEST, _Z_POWER = stats.norm.ppf([0.975, 0.8])


def difference(baseline: pd.Series, other: pd.Series) -> dict[str, Any]:
    """Of values by seed. Paired if most of the smaller set's seeds are shared, and else Welch's."""
    shared, *rows = np.intersect1d(baseline.index, other.index, return_indices=True)
    paired = 2 * len(shared) > min(len(baseline), len(other))
    if not paired:
        rows = [np.argsort(x.index) for x in (baseline, other)]
    # A table may have thousands of groups, and pandas takes longer than the tests do.
    return _test(baseline.to_numpy(float)[rows[0]], other.to_numpy(float)[rows[1]], paired=paired)


def _test(baseline: NDArray, other: NDArray, *, paired: bool) -> dict[str, Any]:
    gap = other.mean() - baseline.mean() if len(baseline) and len(other) else np.nan
    row = {"difference": gap, "low": np.nan, "high": np.nan, "p_value": np.nan}
    row |= {
        "seeds": len(other),
        "baseline_seeds": len(baseline),
        "test": "paired" if paired else "welch",
    }
    if min(len(baseline), len(other)) < 2:
        return row
    parts, size = [other - baseline] if paired else [other, baseline], abs(baseline).max()
    if all(all_tie(part, max(size, abs(gap))) for part in parts):
        # A t test would be certain. These are exact: the sign test, and the permutation test.
        ways = math.comb(len(other) + len(baseline), len(other))
        exact = sign_test(len(other)) if paired else 2 / ways
        return row | {"p_value": 1.0 if all_tie([0, gap], size) else exact, "test": "exact"}
    variance = sum(part.var(ddof=1) for part in parts)
    with warnings.catch_warnings():
        # SciPy warns of values that are all but equal, as accuracies near 1 are.
        warnings.simplefilter("ignore", RuntimeWarning)
        test = (
            stats.ttest_rel(other, baseline)
            if paired
            else stats.ttest_ind(other, baseline, equal_var=False)
        )
    low, high = test.confidence_interval()
    row |= {"low": low, "high": high, "p_value": test.pvalue}
    if low <= 0 <= high and abs(gap) > 1e-9 * variance**0.5:
        row["seeds_needed"] = seeds_needed(gap**2 / variance, paired=paired)
    return row


def seeds_needed(squared_effect: float, *, paired: bool) -> int:
    """In each run, for an 80% chance that the interval excludes 0 (Guenther's approximation)."""
    return math.ceil((_Z_TEST + _Z_POWER) ** 2 / squared_effect + _Z_TEST**2 / (2 if paired else 4))


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's adjusted p-values. NaN is no test, and stays."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return p
