"""A picture of one decoding: which position was filled when, and how confidently."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.decoders.naming import GREEDY, DecoderLike, label
from arithjax.run import Run
from arithjax.tasks.tokens import MASK
from arithjax.toolkit import style
from arithjax.toolkit.plots import GREY, VERMILION

_LIGHT = 0.55


def plot_trace(
    run: Run,
    problem: str | int | tuple[Any, ...],
    *,
    seed: int | None = None,
    decoder: DecoderLike | None = None,
    step: int | None = None,
    tokens_per_step: int | None = None,
    temperature: float = 0.0,
    ax: Axes | None = None,
) -> Figure:
    """Draws one decoding: which position was filled when, how confidently, and which tokens were
    masked again.

    Args:
      run: the run.
      problem: as `Run.predict` takes one.
      seed: by default the first.
      decoder, step, tokens_per_step, temperature: as for `Run.predict`.
      ax: axes of your own to draw in.

    Returns:
      A matplotlib figure.

    Example:
      >>> arithjax.plot_trace(run, "15+27").savefig("trace.png")
    """
    index, chosen = run.index_of(seed), run.decoder(decoder, tokens_per_step)
    decode = functools.partial(
        run.decode, [problem], decoder=chosen, step=step, temperature=temperature
    )
    passes = np.arange(decode().passes[index, 0])
    states = ([part[index, 0] for part in decode(max_passes=done + 1)] for done in passes)
    answer, order, confidence = map(np.array, zip(*states, strict=True))
    vocabulary, true = run.task.token_spec.vocabulary, run.encode([problem]).answer[0]
    names, is_fresh = vocabulary.names, order == passes[:, None]
    is_visible = (answer != vocabulary[MASK]) | np.isnan(confidence)
    was_visible = np.vstack([np.zeros_like(is_visible[:1]), is_visible[:-1]])
    is_remasked = ~is_visible & (was_visible | is_fresh)

    with style.styled():
        figure, (axes,) = style.new_figure(height=max(3, 0.45 * len(passes) + 1.2), ax=ax)
        grid = np.where(is_fresh, confidence, np.nan)
        image = axes.imshow(grid, vmin=0, vmax=1, cmap="viridis", aspect="auto")
        for row, column in np.argwhere(is_visible):
            fresh = "black" if confidence[row, column] > _LIGHT else "white"
            color, name = fresh if is_fresh[row, column] else GREY, names[answer[row, column]]
            axes.text(column, row, name, ha="center", va="center", color=color)
        if is_remasked.any():
            axes.plot(*np.nonzero(is_remasked)[::-1], "x", color=VERMILION, label="masked again")
            style.legend_below(figure, ax=ax)
        axes.set_xticks(range(len(true)), [names[token] for token in true])
        axes.set_yticks(passes, [str(row + 1) for row in passes])
        title = f"{problem}: seed {run.seeds[index]}, {label(chosen or GREEDY, chosen)}"
        title += f", temperature {temperature}" if float(temperature) else ""
        axes.set(xlabel="answer position, with its true token", ylabel="forward pass", title=title)
        axes.grid(visible=False)
        figure.colorbar(image, ax=axes, label="probability of the token filled in")
    return figure
