"""An analysis's figure, from a run or from its saved table."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.config.components import find
from arithjax.errors import InputError
from arithjax.reporting.saved import read_table
from arithjax.run import PathLike, Run
from arithjax.toolkit import style
from arithjax.toolkit.analyzing import analyze
from arithjax.toolkit.base import Analysis
from arithjax.toolkit.statistics import declared


def plot_analysis(
    run: Run | PathLike | pd.DataFrame,
    name: Any,
    table: pd.DataFrame | None = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """An analysis's figure, as `arithjax analyze` draws it.

    Args:
      run: as for `analyze`. Or with no run, the analysis's table or its CSV file.
      name: as for `analyze`.
      table: what `analyze` gave, if you have it already.
      ax: axes of your own to draw in, if the figure has one panel.
      **options: as for `analyze`.

    Returns:
      A matplotlib figure.

    Example:
      >>> arithjax.plot_analysis(run, "accuracy", size=70).savefig("accuracy.png")
    """
    analysis, of = find("analysis", name) if isinstance(name, str) else name, ""
    if isinstance(run, pd.DataFrame):
        table = run
    elif not isinstance(run, Run) and Path(run).expanduser().is_file():
        table = read_table(run)
    else:
        run = run if isinstance(run, Run) else Run(run)
        of = f" of {run.path.name[:50]}{'' if run.is_stored else ' with other weights'}"
        if table is None:
            table, options = analyze(run, analysis, **options), {}
    if options:
        raise InputError("Give the analysis's table or its options, not both.")
    table, drawer, made = declared(table.copy(), analysis), drawer_of(analysis), list[Figure]()

    def panels(count: int = 1, columns: int = 3, height: float = 4.6) -> list[Axes]:
        figure, axes = style.new_figure(count, columns, height, ax)
        made.append(figure)
        return axes

    label = getattr(analysis, "name", None) or getattr(analysis, "__name__", "the analysis")
    seeds = table.loc[table["metric"] != "diverged_at", "seed"].nunique()
    at = f", step {table['step'].max():,}" if table["step"].nunique() == 1 else ""
    with style.styled():
        try:
            drawer.draw(table, panels)
        except LookupError as error:
            if of:
                raise
            raise InputError(f"This is not a table of {label}: it lacks {error}.") from error
        if len(made) != 1:
            raise InputError(f"The draw() of {label} must call panels() once.")
        title = "\n".join([f"{label}{of}: {seeds} seed(s){at}", *drawer.findings(table)])
        (ax.set_title if ax else made[0].suptitle)(title, fontsize=10.5)
        style.legend_below(made[0], 2 * len(made[0].axes[:2]), ax)
    return made[0]


def drawer_of(analysis: Any) -> Analysis:
    """A table is drawn without its options, and a function's as any other is."""
    if isinstance(analysis, Analysis):
        return analysis
    return object.__new__(analysis if isinstance(analysis, type) else Analysis)
