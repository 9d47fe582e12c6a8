"""The analysis interface. Nothing here imports jax, so that `--help` can list the analyses."""

from typing import TYPE_CHECKING, Any, ClassVar

from arithjax.config.components import Component
from arithjax.errors import InputError

if TYPE_CHECKING:
    from arithjax.run import Run


class Analysis(Component):
    """An analysis of your own. Subclass it with a `name` and `measure`.

    A subclass is a frozen dataclass: its annotated fields become keywords of `analyze`, and flags
    of `arithjax analyze NAME`.

    Attributes:
      task: the name of the task that it is for, or several, if it is not for all.
      takes_problems: whether `problems=` may stand in place of `run.held_out`.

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
