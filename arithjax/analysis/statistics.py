"""Means over seeds with their 95% intervals, and the verdicts that rest on them."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

Verdict = Literal["supported", "contradicted", "inconclusive"]

FEWEST_SEEDS_FOR_VERDICT = 4
FEWEST_SEEDS_FOR_CORRELATION = 10
# The values that a quantity can take.
Limits = tuple[float, float]
ANY, SHARE, POSITIVE, SIGNED_SHARE = (-math.inf, math.inf), (0, 1), (0, math.inf), (-1, 1)

_TAILS = (0.025, 0.975)
_METRICS: dict[Limits, str] = {
    SHARE: r"\w*(accuracy|exact_match|_baseline|_rate|_share|_error|_alignment)"
    r"(_by_\w+|_overall|_unseen)?|cka\w*|one_head_suffices",
    SIGNED_SHARE: r"s_center|s_within|\w+_cosine|(random_)?drop|head_match\w*",
    POSITIVE: r"\w*(cases|failures|groups_used|steps|loss|_norm|_ratio)(_by_\w+)?",
}


class Estimate(NamedTuple):
    """What cannot be estimated from so few `seeds` is None."""

    mean: float | None
    std: float | None
    low: float | None
    high: float | None
    seeds: int


def limits_of(metric: str) -> Limits:
    """Those of the metrics that arithjax gives."""
    known = (limits for limits, names in _METRICS.items() if re.fullmatch(names, metric))
    return next(known, ANY)


def estimate(values: ArrayLike, within: Limits = ANY) -> Estimate:
    """The mean of per-seed values, with its Student t interval, cut off at `within`."""
    sample = np.asarray(values, float)
    sample = sample[np.isfinite(sample)]
    if len(sample) < 2:
        return Estimate(float(sample[0]) if len(sample) else None, None, None, None, len(sample))
    mean, std = float(sample.mean()), float(sample.std(ddof=1))
    low, high = mean + special.stdtrit(len(sample) - 1, _TAILS) * std / math.sqrt(len(sample))
    if within[0] <= sample.min() and sample.max() <= within[1]:
        low, high = max(low, within[0]), min(high, within[1])
    return Estimate(mean, std, float(low), float(high), len(sample))


def correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Pearson's r over the seeds that both have, with Fisher's interval."""
    pairs = pd.concat([x, y], axis=1).dropna().to_numpy(float)
    if len(pairs) < FEWEST_SEEDS_FOR_CORRELATION or (np.ptp(pairs, axis=0) == 0).any():
        return Estimate(None, None, None, None, len(pairs))
    # It takes most of a second to import, and every analysis imports this module.
    from scipy import stats

    result = stats.pearsonr(*pairs.T)
    low, high = map(float, result.confidence_interval())
    return Estimate(float(result.statistic), None, low, high, len(pairs))


def verdict(result: Estimate, threshold: float, *, above: bool = True) -> Verdict:
    """Whether the quantity lies above (or below) `threshold`."""
    if result.seeds < FEWEST_SEEDS_FOR_VERDICT or result.low is None or result.high is None:
        return "inconclusive"
    if result.low <= threshold <= result.high:
        return "inconclusive"
    return "supported" if (result.low > threshold) == above else "contradicted"


def clopper_pearson(successes: ArrayLike, trials: int) -> tuple[NDArray[np.float64], ...]:
    """The exact 95% interval for a binomial proportion."""
    k = np.asarray(successes)
    low = np.where(k > 0, special.betaincinv(np.maximum(k, 1), trials - k + 1, _TAILS[0]), 0)
    high = np.where(k < trials, special.betaincinv(k + 1, np.maximum(trials - k, 1), _TAILS[1]), 1)
    return low, high


def summarize(
    table: pd.DataFrame, by: Sequence[str] | None = None, within: Limits = ANY
) -> pd.DataFrame:
    """A tidy table's estimates over seeds, for each value of `by` (default: all its groupings)."""
    keys = list(table.columns.drop(["seed", "value"]) if by is None else by)
    groups = table.groupby(keys, dropna=False, sort=False)["value"]
    rows = [(*key, *estimate(values, within)) for key, values in groups]
    summary = pd.DataFrame(rows, columns=[*keys, *Estimate._fields])
    return summary.astype(dict(table.dtypes[keys]) | dict.fromkeys(Estimate._fields[:4], float))
