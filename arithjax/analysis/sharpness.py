"""Sharpness: the top eigenvalue of the training loss's Hessian (Cohen et al. 2021)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from arithjax import Run
from arithjax.tasks import Problems
from arithjax.toolkit import (
    SHARE,
    Panel,
    Record,
    WithSize,
    each_seed,
    records,
    select,
    top_eigenvalue,
    trained_weights,
)


@dataclass(frozen=True)
class TopEigenvalue:
    run: Run

    def __call__(self, params: Any, problems: Problems) -> Array:
        weights, params_of = trained_weights(self.run.config, params)
        key = jax.random.key(0, impl="threefry2x32")
        return top_eigenvalue(lambda x: self.run.loss(params_of(x), problems), weights, key)


class Sharpness(WithSize):
    """the top eigenvalue of the training loss's Hessian"""

    name = "sharpness"
    costly = True
    bounds: ClassVar = {"unconverged": SHARE}
    figure = (Panel("the Hessian's top eigenvalue", ("sharpness",)),)

    def measure(self, run: Run, step: int) -> list[Record]:
        def one_seed(top: float) -> list[Record]:
            return records({"sharpness": top} if np.isfinite(top) else {"unconverged": 1})

        found = run.map_seeds(TopEigenvalue(run), self.samples(run).training_batch, step=step)
        return each_seed(run, step, one_seed, found)

    def findings(self, table: pd.DataFrame) -> list[str]:
        count = len(select(table, "unconverged"))
        return [f"For {count} model(s) the iteration did not converge: no number."] if count else []
