"""A picture of one decoding: which position was filled when, and how confidently."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.run import Run
from arithjax.toolkit import style


def plot_trace(
    run: Run,
    problem: str | int | tuple[Any, ...],
    *,
    seed: int | None = None,
    decoder: str | None = None,
    step: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws one decoding: which position was filled when, and how confidently.

    Args:
      run: the run.
      problem: as `Run.predict` takes one.
      seed: by default the first.
      decoder, step: as for `Run.predict`.
      ax: axes of your own to draw in.

    Returns:
      A matplotlib figure.

    Example:
      >>> arithjax.plot_trace(run, "15+27").savefig("trace.png")
    """
    index = run.index_of(seed)
    decoded = run.decode([problem], decoder=decoder, step=step)
    answer, order, confidence = (np.asarray(part[index, 0]) for part in decoded)
    names = run.task.token_spec.vocabulary.names
    true = run.encode([problem]).answer[0]
    grid = np.full((order.max() + 1, len(answer)), np.nan)
    grid[order, np.arange(len(answer))] = confidence

    with style.styled():
        figure, (axes,) = style.new_figure(height=max(3, 0.45 * len(grid) + 1.2), ax=ax)
        image = axes.imshow(grid, vmin=0, vmax=1, cmap="viridis", aspect="auto")
        for row, column in np.ndindex(grid.shape):
            if order[column] <= row:
                fresh = order[column] == row
                color = (
                    "#999999" if not fresh else "black" if confidence[column] > 0.55 else "white"
                )
                axes.text(column, row, names[answer[column]], ha="center", va="center", color=color)
        axes.set_xticks(range(len(true)), [names[token] for token in true])
        axes.set_yticks(range(len(grid)), [str(row + 1) for row in range(len(grid))])
        title = f"{problem}: seed {run.seeds[index]}, {decoder or run.decoders[0]} order"
        axes.set(xlabel="answer position, with its true token", ylabel="decoding step", title=title)
        axes.grid(visible=False)
        figure.colorbar(image, ax=axes, label="probability of the token filled in")
    return figure
