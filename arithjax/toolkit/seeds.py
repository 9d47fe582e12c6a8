"""Applies a function to each seed that has not diverged, on all cores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from arithjax import host
from arithjax.run import Run

# One row of a tidy table.
Record = dict[str, Any]
T = TypeVar("T")


def records(metrics: Mapping[str, Any], groups: Mapping[str, Any] | None = None) -> list[Record]:
    """A row for each metric."""
    return [{"metric": name, "value": float(x), **(groups or {})} for name, x in metrics.items()]


def each_seed(
    run: Run,
    step: int,
    function: Callable[..., Iterable[Record]],
    *by_seed: Sequence[Any] | NDArray,
) -> list[Record]:
    """The records that `function` makes of each healthy seed's arguments."""
    found = in_parallel(run, step, lambda *arguments: list(function(*arguments)), *by_seed)
    return [{"seed": run.seeds[index]} | record for index, own in found.items() for record in own]


def in_parallel(
    run: Run, step: int, function: Callable[..., T], *by_seed: Sequence[Any] | NDArray
) -> dict[int, T]:
    """`function` of each healthy seed's arguments, by that seed's index."""
    indices = np.flatnonzero(run.healthy(step)).tolist()
    calls = [joblib.delayed(function)(*(values[i] for values in by_seed)) for i in indices]
    with threadpool_limits(1):
        results = joblib.Parallel(host.cpu_count(), prefer="threads")(calls)
    return dict(zip(indices, results, strict=True))
