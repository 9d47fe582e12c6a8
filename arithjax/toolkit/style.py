"""One look for every figure. Nothing here touches pyplot or its global settings."""

import contextlib
import io
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogitFormatter, NullFormatter, StrMethodFormatter

from arithjax.errors import InputError

_CHARACTERS_AN_INCH = 14
_SETTINGS: Any = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "agg.path.chunksize": 10_000,
    # Labels hold users' names for tasks and features, which must not be read as TeX.
    "text.parse_math": False,
}


def styled() -> contextlib.AbstractContextManager[Any]:
    return matplotlib.rc_context(_SETTINGS)


class InlineFigure(Figure):
    """Shows in a notebook, which a bare Figure does only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=90)

    def draw(self, renderer: RendererBase) -> None:
        _plain_log_ticks(self)
        super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Fonts are chosen now, and venues reject the Type 3 that a PDF has by default."""
        with styled():
            super().savefig(*arguments, **options)


def new_figure(
    count: int = 1, columns: int = 3, height: float = 3.9, ax: Axes | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure and its `count` panels; or the user's axes, and the figure that they are in."""
    if ax is not None:
        if count != 1:
            raise InputError(f"ax is for a figure with one panel, and this one has {count}.")
        return cast(Figure, ax.get_figure(root=True)), [ax]
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = InlineFigure((max(4.3 * columns, 6.8), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _plain_log_ticks(figure: Figure) -> None:
    """matplotlib labels a log axis in TeX, which is switched off here."""
    in_tex, plain = LogFormatter | LogitFormatter, StrMethodFormatter("{x:g}")
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        if isinstance(axis.get_major_formatter(), in_tex):
            axis.set_major_formatter(plain)
        if isinstance(axis.get_minor_formatter(), in_tex):
            axis.set_minor_formatter(plain if high < 4 * low else NullFormatter())


def legend_below(figure: Figure, columns: int = 3, ax: Axes | None = None) -> None:
    """One legend for all panels, outside them, so that it covers nothing; or in the user's axes."""
    if ax is not None:
        if ax.get_legend_handles_labels()[0]:
            ax.legend()
        return
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        room = figure.get_figwidth() * _CHARACTERS_AN_INCH
        columns = max(min(columns, int(room / (max(map(len, entries)) + 8))), 1)
        figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=columns
        )


def render(figure: Figure, kind: str, dpi: int = 130) -> bytes:
    buffer = io.BytesIO()
    _plain_log_ticks(figure)
    with styled():
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=undated)
    return buffer.getvalue()
