"""The analysis interface."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from arithjax.config.components import Component
from arithjax.errors import InputError
from arithjax.toolkit.plots import MakePanels, Panel, draw_panels, guess_panels
from arithjax.toolkit.statistics import Limits

if TYPE_CHECKING:
    from arithjax.run import Run


class Analysis(Component):
    """An analysis of your own. Subclass it with a `name` and `measure`.

    A subclass is a frozen dataclass: its annotated fields become keywords of `analyze`, and flags
    of `arithjax analyze NAME`.

    Attributes:
      task: the name of the task that it is for, or several, if it is not for all.
      takes_problems: whether it takes `problems=`. They come as its field of that name, or else as
        `run.held_out`.
      bounds: by metric, the lowest and highest possible value, at which intervals are cut off. A
        name may hold `*`.
      pairwise: the metrics that are a seed's mean over its pairs with the others. Their intervals
        and tests use a jackknife over seeds.
      held_out: the metrics that score the model on problems that it has not trained on.
      chance: by metric, its value on random weights, or the name of the metric that gives that.
      by_head: the metrics whose rows are heads'. `compare` matches those between runs.
      unprinted: the metrics that the command saves but does not print. A name may hold `*`.
      costly: whether it takes so long that `analyze all` leaves it out.
      figure: the panels that `draw` draws. By default one for each metric.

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
    by_head: ClassVar[tuple[str, ...]] = ()
    unprinted: ClassVar[tuple[str, ...]] = ()
    costly: ClassVar[bool] = False
    figure: ClassVar[Sequence[Panel]] = ()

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

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        """Draws the figure, from the table alone. The title and the legend are added.

        Args:
          table: what `analyze` gave, for one checkpoint or several.
          panels: call it once, as `panels(count, columns=3, height=4.6)`, for a list of axes.
        """
        draw_panels(table, self.figure or guess_panels(table), panels)

    def findings(self, table: pd.DataFrame) -> list[str]:
        """Sentences that the command prints, and the figure has under its title.

        Args:
          table: as for `draw`.
        """
        return []
