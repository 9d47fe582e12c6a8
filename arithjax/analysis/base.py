"""The analysis interface. Nothing here imports jax, so that `--help` can list the analyses."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from arithjax.config.components import Component
from arithjax.errors import InputError

if TYPE_CHECKING:
    from arithjax.run import Run

# The values that a quantity can take.
Limits = tuple[float, float]
ANY, SHARE, POSITIVE, SIGNED_SHARE = (-math.inf, math.inf), (0, 1), (0, math.inf), (-1, 1)


class Analysis(Component):
    """An analysis of your own. Subclass it with a `name` and `measure`.

    A subclass is a frozen dataclass: its annotated fields become keywords of `analyze`, and flags
    of `arithjax analyze NAME`.

    Attributes:
      task: the name of the task that it is for, or several, if it is not for all.
      takes_problems: whether `problems=` may stand in place of `run.held_out`.
      bounds: by metric, the lowest and highest possible value, at which intervals are cut off. A
        name may hold `*`.
      pairwise: the metrics that are a seed's mean over its pairs with the others. Their intervals
        and tests use a jackknife over seeds.
      held_out: the metrics that score the model on problems that it has not trained on.
      chance: by metric, its value on random weights, or the name of the metric that gives that.

    Example:
      >>> class Largest(arithjax.Analysis):
      ...     name = "largest"
      ...     part: str = "token"
      ...     def measure(self, run, step):
      ...         weights = run.params(step)["embed"][self.part]
      ...         return {"seed": run.seeds, "metric": "largest", "value": weights.max((1, 2))}
      >>> arithjax.analyze(run, "largest", part="position", step="all").shape
      (8, 4)
    """

    kind = "analysis"
    task: ClassVar[str | tuple[str, ...] | None] = None
    takes_problems: ClassVar[bool] = True
    bounds: ClassVar[Mapping[str, Limits]] = {}
    pairwise: ClassVar[tuple[str, ...]] = ()
    held_out: ClassVar[tuple[str, ...]] = ()
    chance: ClassVar[Mapping[str, float | str]] = {}

    def measure(self, run: "Run", step: int) -> Any:
        """Measures one checkpoint.

        Args:
          run: the run, whose methods take `step`.
          step: the checkpoint.

        Returns:
          Anything that `pandas.DataFrame` takes, with the columns `seed`, `metric` and `value`.
          Any other column is a grouping. The rows of diverged seeds are dropped.
        """
        raise InputError(f"The analysis {self.name!r} must define measure().")
