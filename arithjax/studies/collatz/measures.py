"""Per-seed quantities that the Collatz claims, tables and figures share."""

import pandas as pd

from arithjax.analysis.thresholds import steps_to_threshold
from arithjax.studies.results import Results

# The paper compares how soon each condition reaches this held-out accuracy.
THRESHOLD = 0.7
FITTED = 0.95
PROBE_SITE = "encoder.final"


def accuracy(results: Results, name: str, branch: str = "all") -> pd.Series:
    split = "kind" if results.runs[name].task.name == "gcd" else "branch"
    return results.by_seed("accuracy", name, "exact_match", **{split: branch})


def steps_to(
    results: Results, name: str, threshold: float = THRESHOLD, split: str = "held_out"
) -> pd.Series:
    """From the training log; NaN for a seed that never gets there. Diverged seeds are left out."""
    curves = results.rows("metrics", name, f"{split}_accuracy").groupby("seed")
    steps = {seed: steps_to_threshold(rows.step, rows.value, threshold) for seed, rows in curves}
    return pd.Series(steps, dtype=float).drop(list(results.runs[name].diverged), errors="ignore")


def speedup(results: Results, name: str, over: str) -> pd.Series:
    """A seed that never reaches the threshold counts as reaching it at the last step."""
    slow, fast = (
        steps_to(results, run).fillna(results.runs[run].config.total_steps) for run in (over, name)
    )
    return slow / fast.clip(lower=1)


def plateau_step(results: Results) -> int:
    """The first checkpoint at which scratch has, on average, fitted its training set."""
    fit = results.rows("accuracy", "scratch", "train_exact_match").groupby("step")["value"].mean()
    first = steps_to_threshold(fit.index, fit, FITTED)
    return results.runs["scratch"].config.total_steps if first is None else first


def probe(results: Results, target: str, step: int, metric: str = "accuracy") -> pd.Series:
    return results.by_seed("probes", "scratch", metric, target=target, site=PROBE_SITE, step=step)
