"""One look for every figure. Nothing here touches pyplot or its global settings."""

import contextlib
import io
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

# Okabe and Ito's colour-blind-safe palette, then two of Tol's in place of its faint yellow.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, INDIGO, OLIVE = "#E69F00", "#56B4E9", "#332288", "#999933"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INDIGO, OLIVE)
GREY = "#555555"

_DASHES = ("-", "--", ":", "-.")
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


class LineStyle(NamedTuple):
    color: str
    dash: str = "-"

    @property
    def marker(self) -> str:
        """Each colour has its own, so that nothing differs by colour alone."""
        return dict(zip(PALETTE, "osD^vPXp", strict=True)).get(self.color, "")


def nth_line(index: int) -> LineStyle:
    return LineStyle(PALETTE[index % len(PALETTE)], _DASHES[index // len(PALETTE) % len(_DASHES)])


def styled() -> contextlib.AbstractContextManager[Any]:
    return matplotlib.rc_context(_SETTINGS)


class InlineFigure(Figure):
    """Shows in a notebook, which a bare Figure does only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=90)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Fonts are chosen now, and venues reject the Type 3 that a PDF has by default."""
        with styled():
            super().savefig(*arguments, **options)


def panels(count: int = 1, columns: int = 3, height: float = 3.9) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = InlineFigure((max(4.3 * columns, 6.8), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def plain_log_ticks(axes: Axes) -> None:
    """matplotlib labels a log axis in TeX, which is switched off here."""
    for axis in axes.xaxis, axes.yaxis:
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            plain = StrMethodFormatter("{x:g}")
            axis.set_major_formatter(plain)
            axis.set_minor_formatter(plain if high < 4 * low else NullFormatter())


def legend_below(figure: Figure, columns: int = 3) -> None:
    """One legend for all panels, outside them, so that it covers nothing."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=columns
        )


def render(figure: Figure, kind: str, dpi: int = 130) -> bytes:
    buffer = io.BytesIO()
    with styled():
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=undated)
    return buffer.getvalue()
