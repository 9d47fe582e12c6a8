"""The ways in which a tidy table is drawn on given axes. Importing this needs no matplotlib."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from arithjax.toolkit.statistics import summarize
from arithjax.toolkit.tables import COLUMNS

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any

# Okabe and Ito's colour-blind-safe palette, then two of Tol's in place of its faint yellow.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, INDIGO, OLIVE = "#E69F00", "#56B4E9", "#332288", "#999933"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INDIGO, OLIVE)
GREY = "#555555"

_DASHES = ("-", "--", ":", "-.")
_MOST_MARKERS, _MOST_PANELS = 20, 9
_DODGE = 0.008
_MARGIN = 0.02
_LABEL_CHARACTERS_AN_INCH = 9

BANDS = "Bands and bars are 95% intervals over seeds."
EACH_SEED = "mean with its 95% interval, and each seed"


class LineStyle(NamedTuple):
    color: str
    dash: str = "-"

    @property
    def marker(self) -> str:
        """Each colour has its own, so that nothing differs by colour alone."""
        return dict(zip(PALETTE, "osD^vPXp", strict=True)).get(self.color, "")


def nth_line(index: int) -> LineStyle:
    """Colours that are safe for the colour-blind; once they run out, with other dashes."""
    return LineStyle(PALETTE[index % len(PALETTE)], _DASHES[index // len(PALETTE) % len(_DASHES)])


# By label, some rows and how they are drawn.
Series = Mapping[str, tuple[pd.DataFrame, LineStyle]]


class MakePanels(Protocol):
    def __call__(self, count: int = 1, columns: int = 3, height: float = 4.6) -> list[Axes]: ...


class Panel(NamedTuple):
    """`x` is the grouping along the axis at one checkpoint; over several, the step is."""

    label: str
    metrics: tuple[str, ...]
    x: str | None = None


def guess_panels(table: pd.DataFrame) -> list[Panel]:
    """A panel for each metric, against its first grouping."""
    panels = []
    for metric, rows in table[table["metric"] != "diverged_at"].groupby("metric", sort=False):
        groupings = rows.drop(columns=COLUMNS).dropna(axis="columns", how="all")
        panels.append(Panel(str(metric), (str(metric),), next(iter(groupings), None)))
    return panels[:_MOST_PANELS]


def draw_panels(table: pd.DataFrame, panels: Sequence[Panel], make: MakePanels) -> list[Axes]:
    """Those that the table has any metric of."""
    shown = [x for x in panels if table["metric"].isin(x.metrics).any()] or guess_panels(table)
    made, drawn = make(len(shown)), 0
    for axes, panel in zip(made, shown, strict=True):
        draw_panel(axes, table, panel, first_line=drawn)
        drawn += len(panel.metrics)
    return made


def draw_panel(axes: Axes, table: pd.DataFrame, panel: Panel, first_line: int = 0) -> None:
    """Against its grouping if `table` has one checkpoint, and over training if it has several."""
    tables = {metric: rows for metric in panel.metrics if len(rows := select(table, metric))}
    series = {name: (x, nth_line(i)) for i, (name, x) in enumerate(tables.items(), first_line)}
    if len(steps := np.unique(table["step"])) == 1:
        against(axes, series, panel.x or "metric")
    else:
        if panel.x:
            # Over training the groups are the lines; controls stay in the CSV.
            metric, rows = next(iter(tables.items()))
            groups = enumerate(rows.groupby(panel.x, sort=False))
            series = {f"{panel.x} = {value}": (x, nth_line(i)) for i, (value, x) in groups}
            axes.set_title(metric)
        for label, (rows, line) in series.items():
            curve(axes, rows, "step", label, line)
        gaps = np.diff(steps)
        step_axis(axes, log=gaps.max() > 3 * np.median(gaps))
    axes.set_ylabel(panel.label)


def against(axes: Axes, series: Series, x: str) -> None:
    """Curves if the grouping `x` is a number, and else points."""
    if all(pd.api.types.is_numeric_dtype(rows[x]) for rows, _ in series.values()):
        for label, (rows, line) in series.items():
            curve(axes, rows, x, label, line)
    elif x == "metric":
        points(axes, {EACH_SEED: (pd.concat(rows for rows, _ in series.values()), nth_line(0))}, x)
    else:
        rows = next(iter(series.values()))
        points(axes, series if len(series) > 1 else {EACH_SEED: rows}, x)
    axes.set_xlabel({"n_carry": "number of carries"}.get(x, x.replace("_", " ")))


def curve(axes: Axes, table: pd.DataFrame, x: str, label: str | None, line: LineStyle) -> None:
    """The mean over seeds against `x`, with its 95% interval: a band over steps, else bars."""
    if table.empty:
        return
    summary = summarize(table, [x]).sort_values(x)
    along, low, high = summary[x].to_numpy(float), summary["low"], summary["high"]
    if (along == along.round()).all():
        axes.locator_params("x", nbins=7, integer=True, steps=[1, 2, 5, 10])
    if x == "step":
        axes.fill_between(along, low, high, color=line.color, alpha=0.14, lw=0)
    else:
        # Each curve stands a little to one side of the last, so that no bar hides another.
        drawn = len(axes.lines)
        along = along + _DODGE * np.ptp(along) * ((drawn + 1) // 2) * (-1) ** drawn
        axes.vlines(along, low, high, color=line.color, lw=1, alpha=0.55)
    marks: dict[str, Any] = {
        "marker": line.marker,
        "ms": 4,
        "markevery": len(along) // _MOST_MARKERS * 2 + 1,
    }
    axes.plot(along, summary["mean"], line.dash, color=line.color, label=label, **marks)


def seed_lines(axes: Axes, table: pd.DataFrame, label: str | None, line: LineStyle) -> None:
    """A line over steps for each seed: for when an interval would fill the panel, or hide them."""
    by_seed = table.pivot(index="seed", columns="step", values="value")
    # One path, broken by NaN after each seed, since ten thousand lines take a minute to draw.
    steps = np.tile([*by_seed.columns, np.nan], len(by_seed))
    values = np.pad(by_seed.to_numpy(float), ((0, 0), (0, 1)), constant_values=np.nan).ravel()
    marks: dict[str, Any] = {
        "marker": line.marker,
        "ms": 3,
        "markevery": len(steps) // _MOST_MARKERS + 1,
    }
    axes.plot(steps, values, line.dash, color=line.color, lw=0.9, label=label, **marks)


def points(axes: Axes, series: Series, x: str, order: Sequence[Any] | None = None) -> None:
    """For each category of `x` and each series: every seed, their mean and its 95% interval."""
    if not (series := {label: own for label, own in series.items() if len(own[0])}):
        return
    categories = list(order or pd.concat(table[x] for table, _ in series.values()).unique())
    place = {category: index for index, category in enumerate(categories)}
    for index, (label, (table, line)) in enumerate(series.items()):
        shift = 0.6 * ((index + 0.5) / len(series) - 0.5)
        table, summary = _by_seed(table, x), summarize(table, [x])
        seeds, means = (part[x].map(place).to_numpy(float) + shift for part in (table, summary))
        axes.plot(seeds + 0.05, table["value"], ".", color=line.color, alpha=0.45, ms=4)
        axes.vlines(means, summary["low"], summary["high"], color=line.color)
        axes.plot(means, summary["mean"], line.marker or "o", color=line.color, label=label, ms=5)
    inches = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    labels = [str(category) for category in categories]
    slanted: dict[str, Any] = (
        {"rotation": 30, "ha": "right"}
        if max(map(len, labels)) * len(labels) > _LABEL_CHARACTERS_AN_INCH * inches
        else {}
    )
    axes.set_xticks(range(len(labels)), labels, **slanted)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.grid(axis="x", visible=False)


def _by_seed(table: pd.DataFrame, x: str) -> pd.DataFrame:
    """A seed's mean over any further groupings."""
    return table.groupby([x, "seed"], sort=False, dropna=False)["value"].mean().reset_index()


def heat_map(axes: Axes, rows: pd.DataFrame, y: str, x: str, **colors: Any) -> Any:
    """The mean value by two groupings. Gives the image, for a colour bar."""
    grid = rows.groupby([y, x])["value"].mean().unstack().reindex(rows[y].unique())
    image = axes.imshow(grid.to_numpy(float), aspect="auto", **colors)
    for axis, names, most in (axes.xaxis, grid.columns, 12), (axes.yaxis, grid.index, 64):
        ticks = np.arange(len(names))[:: -(-len(names) // most)]
        axis.set_ticks(ticks, [str(names[tick]) for tick in ticks])
    axes.set(xlabel=x.replace("_", " "), ylabel=y)
    axes.grid(visible=False)
    return image


def token_ticks(axis: Any, rows: pd.DataFrame, position: str, token: str) -> None:
    """Labels a heat map's axis of the grouping `position` by the grouping `token`."""
    labels = rows.groupby(position)[token].first().astype(str).tolist()
    axis.set_ticks(range(len(labels)), labels, fontsize=8)
    for text in axis.get_ticklabels() if axis.axis_name == "x" else ():
        text.set_rotation(90 if len(text.get_text()) > 2 else 0)


def step_axis(axes: Axes, *, log: bool = False) -> None:
    """Makes the x axis one of training steps. Its log scale has room for step 0."""
    from matplotlib.ticker import EngFormatter

    if log:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xlim(left=-0.3)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("training step")


def share_axis(axes: Axes, label: str) -> None:
    """For values that lie between 0 and 1, though their intervals may not."""
    low = max(axes.get_ylim()[0], -_MARGIN)
    axes.set(ylabel=label, ylim=(low, 1 + _MARGIN * (1 - max(low, 0))))


def select(table: pd.DataFrame, metric: str, **groups: Any) -> pd.DataFrame:
    """The rows of one metric with the given groupings; a list stands for any of its values."""
    chosen = table["metric"] == metric
    for column, wanted in groups.items():
        chosen &= table[column].isin(np.atleast_1d(wanted).tolist())
    return table[chosen]


def last_step(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the last checkpoint."""
    return table[table["step"] == table["step"].max()]


def with_parts(rows: pd.DataFrame) -> pd.DataFrame:
    """Names each site's head in one column, `part`."""
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, "site", "head", "position"])))
    pairs = rows[["site", "head"]].to_numpy()
    names = [site if pd.isna(head) else f"{site} {head:.0f}" for site, head in pairs]
    return rows.astype({"site": str}).assign(part=names)
