"""Per-seed quantities that the Collatz claims, tables and figures share."""

import pandas as pd

from arithjax.analysis.thresholds import steps_to_threshold
from arithjax.studies import Results

# The paper compares how soon each condition reaches this held-out accuracy.
THRESHOLD = 0.7
FITTED = 0.95
PROBE_SITE = "encoder.final"


def accuracy(results: Results, name: str, branch: str = "all") -> pd.Series:
    split = "kind" if results.configs[name].task.name == "gcd" else "branch"
    return results.by_seed("accuracy", name, "exact_match", **{split: branch})


def steps_to(
    results: Results, name: str, threshold: float = THRESHOLD, split: str = "held_out"
) -> pd.Series:
    """From the training log; NaN for a seed that never gets there. Diverged seeds are left out."""
    steps = steps_to_threshold(results.rows("metrics", name, f"{split}_accuracy"), threshold)
    return steps.drop(list(results.diverged(name)), errors="ignore")


def speedup(results: Results, name: str, over: str) -> pd.Series:
    """A seed that never reaches the threshold counts as reaching it at the last step."""
    slow, fast = (
        steps_to(results, run).fillna(results.configs[run].total_steps) for run in (over, name)
    )
    return slow / fast.clip(lower=1)


def plateau_step(results: Results) -> int:
    """The first checkpoint at which scratch has, on average, fitted its training set."""
    fit = results.rows("accuracy", "scratch", "train_exact_match").groupby("step")["value"].mean()
    return int(min(fit.index[fit >= FITTED], default=results.configs["scratch"].total_steps))


def probe(results: Results, target: str, step: int, metric: str = "accuracy") -> pd.Series:
    return results.by_seed("probes", "scratch", metric, target=target, site=PROBE_SITE, step=step)
