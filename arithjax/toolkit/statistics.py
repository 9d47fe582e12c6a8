"""Means over seeds with their 95% intervals, and the verdicts that rest on them.

SciPy is imported where it is used, since that is slow and every analysis imports this module.
"""

import fnmatch
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

# The values that a quantity can take.
Limits = tuple[float, float]
ANY, SHARE, POSITIVE, SIGNED_SHARE = (-math.inf, math.inf), (0, 1), (0, math.inf), (-1, 1)

Verdict = Literal["supported", "contradicted", "inconclusive", "not tested"]

FEWEST_SEEDS_FOR_VERDICT = 4
FEWEST_SEEDS_FOR_CORRELATION = 10

_TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """What cannot be estimated from so few `seeds` is None, as is the interval of values that
    all tie."""

    mean: float | None
    std: float | None
    low: float | None
    high: float | None
    seeds: int


def declared(table: pd.DataFrame, analysis: Any) -> pd.DataFrame:
    """`table`, with what its analysis says of its metrics among its `attrs`."""
    table.attrs = {name: x for name in ("bounds", "pairwise") if (x := getattr(analysis, name, ()))}
    return table


def limits_of(table: pd.DataFrame, metric: str) -> Limits:
    bounds = table.attrs.get("bounds", {}).items()
    return next((x for pattern, x in bounds if fnmatch.fnmatchcase(metric, pattern)), ANY)


def as_independent(values: pd.Series, table: pd.DataFrame, metric: str) -> pd.Series:
    """Where each seed's value is a mean over its pairs with the others, the jackknife's
    pseudo-values: they have the same mean, and spread as far as it is uncertain."""
    if metric not in table.attrs.get("pairwise", ()):
        return values
    if (count := len(values)) < 3:
        return values.sort_index().iloc[:1]
    return values.mean() + (values - values.mean()) * 2 * (count - 1) / (count - 2)


def all_tie(values: ArrayLike, size: float) -> bool:
    """But for the rounding of numbers of that `size`."""
    return bool(np.ptp(values) <= 1e-12 * size)


def estimate(values: ArrayLike, within: Limits = ANY) -> Estimate:
    """The mean of per-seed values, with its Student t interval, cut off at `within`."""
    sample = np.asarray(values, float)
    sample = sample[np.isfinite(sample)]
    if len(sample) < 2:
        return Estimate(float(sample[0]) if len(sample) else None, None, None, None, len(sample))
    mean, std = float(sample.mean()), float(sample.std(ddof=1))
    if all_tie(sample, abs(mean)):
        return Estimate(mean, 0.0, None, None, len(sample))
    from scipy import special

    low, high = mean + special.stdtrit(len(sample) - 1, _TAILS) * std / math.sqrt(len(sample))
    if within[0] <= mean <= within[1]:
        low, high = max(low, within[0]), min(high, within[1])
    return Estimate(mean, std, float(low), float(high), len(sample))


def sign_test(seeds: int) -> float:
    """The exact two-sided p-value of that many values which all fall on one side."""
    return 0.5 ** (seeds - 1)


def correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Pearson's r over the seeds that both have, with Fisher's interval."""
    pairs = pd.concat([x, y], axis=1).dropna().to_numpy(float)
    if len(pairs) < FEWEST_SEEDS_FOR_CORRELATION or (np.ptp(pairs, axis=0) == 0).any():
        return Estimate(None, None, None, None, len(pairs))
    from scipy import stats

    result = stats.pearsonr(*pairs.T)
    low, high = map(float, result.confidence_interval())
    return Estimate(float(result.statistic), None, low, high, len(pairs))


def verdict(result: Estimate, threshold: float, *, above: bool = True) -> Verdict:
    """Whether the quantity lies above (or below) `threshold`."""
    low, high = result.low, result.high
    if result.std == 0 and sign_test(result.seeds) < 2 * _TAILS[0]:
        low = high = result.mean
    if result.seeds < FEWEST_SEEDS_FOR_VERDICT or low is None or high is None:
        return "inconclusive"
    if low <= threshold <= high:
        return "inconclusive"
    return "supported" if (low > threshold) == above else "contradicted"


def clopper_pearson(successes: ArrayLike, trials: int) -> tuple[NDArray[np.float64], ...]:
    """The exact 95% interval for a binomial proportion."""
    from scipy import special

    k = np.asarray(successes)
    low = np.where(k > 0, special.betaincinv(np.maximum(k, 1), trials - k + 1, _TAILS[0]), 0)
    high = np.where(k < trials, special.betaincinv(k + 1, np.maximum(trials - k, 1), _TAILS[1]), 1)
    return low, high


def summarize(table: pd.DataFrame, by: Sequence[str] | None = None) -> pd.DataFrame:
    """A tidy table's estimates over seeds, for each value of `by` (default: all its groupings). A
    seed counts once, with its mean over any further groupings."""
    keys, rows = list(table.columns.drop(["seed", "value"]) if by is None else by), []
    for key, group in table.groupby(keys, dropna=False, sort=False):
        values, metric = group["value"].set_axis(group["seed"]), group["metric"].iloc[0]
        if not values.index.is_unique:
            values = values.groupby(level=0).mean()
        result = estimate(as_independent(values, table, metric), limits_of(table, metric))
        rows.append((*key, *result))
    summary = pd.DataFrame(rows, columns=[*keys, *Estimate._fields])
    return summary.astype(dict(table.dtypes[keys]) | dict.fromkeys(Estimate._fields[:4], float))
