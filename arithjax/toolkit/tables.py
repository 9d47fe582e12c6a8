"""The columns of a tidy table, and its numbers as text."""

import pandas as pd

from arithjax.tasks.base import FEATURE_PREFIX
from arithjax.toolkit.statistics import Estimate

COLUMNS = ["seed", "step", "metric", "value"]
# The columns that summaries and studies add.
ADDED_COLUMNS = (*Estimate._fields, "diverged", "condition")
MINUS = "\N{MINUS SIGN}"


def grouping_for(feature: str, *others: str) -> str:
    """A feature's column. A prefix keeps it apart from ours, `others` and other features'."""
    taken = feature in (*COLUMNS, *ADDED_COLUMNS, "decoder", *others)
    return FEATURE_PREFIX + feature if taken or feature.startswith(FEATURE_PREFIX) else feature


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Puts the four fixed columns first, and keeps whole numbers whole in groupings with gaps."""
    groupings = table.drop(columns=COLUMNS)
    numbers = groupings.select_dtypes("number").items()
    whole = [name for name, x in numbers if not (x % 1).any() and not (x.abs() >= 2**63).any()]
    return pd.concat([table[COLUMNS], groupings.astype(dict.fromkeys(whole, "Int64"))], axis=1)


def number(value: float) -> str:
    size = abs(value)
    text = f"{value:,.0f}" if size >= 1000 else f"{value:.1f}" if size >= 10 else f"{value:.3f}"
    return (f"{value:.1e}" if 1e-9 < size < 5e-4 else text.replace("-0.000", "0.000")).replace(
        "-", MINUS
    )


def interval(result: Estimate, *, spread: bool = False) -> str:
    """Such as "0.412 [0.391, 0.433]", or with `spread` "0.412 ± 0.013 [0.391, 0.433]"."""
    if result.mean is None:
        return "too little data"
    if result.low is None or result.high is None:
        return number(result.mean) + ("" if result.std == 0 else " (one seed)")
    deviation = f" ± {number(result.std)}" if spread and result.std else ""
    return f"{number(result.mean)}{deviation} [{number(result.low)}, {number(result.high)}]"
