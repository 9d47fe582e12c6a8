"""Which of a task's features an analysis splits by, probes for or contrasts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithjax.errors import NotEnoughData, unknown
from arithjax.toolkit.samples import Samples

_FEW_VALUES = 32


def choose_features(
    wanted: Sequence[str], table: pd.DataFrame, most: int = _FEW_VALUES, *, gaps: bool = False
) -> list[str]:
    """Those `wanted`, or else all with 2 to `most` values. `gaps` allows missing values."""
    usable = [name for name in table if gaps or table[name].notna().all()]
    for name in wanted:
        if name not in table:
            raise unknown("feature", name, table)
        if name not in usable:
            raise NotEnoughData(
                f"Some problems lack the feature {name!r}, and this needs it of all."
            )
    return list(wanted) or [name for name in usable if 2 <= table[name].nunique() <= most]


class Contrast:
    """A two-valued feature, whose direction is measured or erased."""

    def __init__(self, samples: Samples, asked: str | None = None) -> None:
        task, table = samples.subject, samples.all_features.drop(columns=samples.target)
        two_valued = choose_features((), table, most=2)
        name = asked or task.contrast or next(iter(two_valued), None)
        if name is None:
            raise NotEnoughData(f"The task {task.name} has no feature with two values.")
        if name not in table:
            raise unknown("contrast", name, two_valued)
        if name not in two_valued:
            count = table[name].nunique(dropna=False)
            raise NotEnoughData(f"{name} takes {count} value(s) at {samples.place}, not 2.")
        self.name, self.higher, self._within = name, table[name].max(), task.contrast_within
        self.of_whole_problem = name in samples.test_features

    def labels(self, features: pd.DataFrame) -> NDArray[np.bool_]:
        """Which rows have the higher value."""
        return (features[self.name] == self.higher).to_numpy()

    def groups(self, features: pd.DataFrame) -> NDArray[Any]:
        """The groups within which it is taken: one, unless the task names a feature."""
        return features[self._within].to_numpy() if self._within else np.zeros(len(features))
