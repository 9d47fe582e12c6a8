"""The figures of the analyses that look for circuits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithjax.analysis.patching import ENOUGH
from arithjax.reporting import style
from arithjax.reporting.plots import curve, points, seed_lines, select, share_axis, step_axis
from arithjax.reporting.style import nth_line

_MOST_PATTERNS, _MOST_SPECTRA = 16, 30
_MEASURES = ("training_loss", "held_out_loss", "restricted_loss", "excluded_loss", "loss")


def findings(table: pd.DataFrame) -> list[str]:
    """What a table says of heads across seeds, at its last step."""
    table, found = _last(table), []
    if len(alone := select(table, "one_head_suffices")):
        found.append(
            f"In {alone['value'].sum():.0f} of {len(alone)} seed(s), one head alone brings back at "
            f"least {ENOUGH:.0%} of the logit difference."
        )
    if len(match := select(table, "head_match")):
        chance = select(table, "head_match_by_chance")["value"].mean()
        found.append(
            f"Matched heads' patterns correlate by {match['value'].mean():.2f} with seed "
            f"{select(table, 'own_head')['seed'].min()}'s; any two heads' by {chance:.2f}."
        )
    return found


def patching(table: pd.DataFrame) -> Figure:
    effects, whole = (_with_parts(select(_last(table), x)) for x in ("effect", "whole_effect"))
    # An encoder's positions are not its decoder's.
    stacks = [rows for _, rows in effects.groupby(effects["site"].str.startswith("decoder."))]
    height = 1.6 + 0.22 * effects["part"].nunique() / max(len(stacks), 1)
    figure, (*maps, bars) = style.panels(len(stacks) + 1, columns=1, height=max(height, 2.6))
    limit = effects.groupby(["part", "position"])["value"].mean().abs().max()
    for axes, rows in zip(maps, stacks, strict=True):
        image = _heat_map(axes, rows, "part", "position", cmap="RdBu_r", vmin=-limit, vmax=limit)
        _token_ticks(axes.xaxis, rows, "position", "token")
        axes.set(xlabel="position", ylabel="")
        figure.colorbar(image, label="mean effect")
    if len(whole):
        points(bars, {"mean with its 95% interval, and each seed": (whole, nth_line(0))}, "part")
    bars.set(ylabel="effect of all positions")
    return figure


def attribution(table: pd.DataFrame) -> Figure:
    figure, (parts, lens) = style.panels(2, height=4.6)
    for axes, metric, x in (parts, "direct_logit", "part"), (lens, "lens_accuracy", "site"):
        _by_category(axes, select(table, metric), x)
    parts.set_ylabel("direct share of the right token's logit")
    share_axis(lens, "logit lens: share of tokens right")
    return figure


def attention(table: pd.DataFrame) -> Figure:
    heads = list(_with_parts(select(_last(table), "attention")).groupby("part", sort=False))
    figure, panels = style.panels(min(len(heads), _MOST_PATTERNS), columns=2, height=4.4)
    for axes, (part, rows) in zip(panels, heads, strict=False):
        image = _heat_map(axes, rows, "query", "key", cmap="Blues", vmin=0, vmax=1)
        _token_ticks(axes.xaxis, rows, "key", "key_token")
        _token_ticks(axes.yaxis, rows, "query", "query_token")
        axes.set_title(str(part))
    figure.colorbar(image, ax=panels, label="mean attention", shrink=2 / (len(panels) + 1))
    return figure


def similarity(table: pd.DataFrame) -> Figure:
    pairs, several = select(_last(table), "cka"), table["step"].nunique() > 1
    shown = ["cka_between_seeds"] * bool(len(pairs)) + ["cka_with_last"] * (several or pairs.empty)
    figure, panels = style.panels(len(shown) + bool(len(pairs)), height=4.4)
    for axes, metric in zip(panels, shown, strict=False):
        _by_category(axes, select(table, metric), "site")
        share_axis(axes, metric.replace("cka", "CKA").replace("_", " "))
    if len(pairs):
        rows = pairs[pairs["site"] == pairs["site"].iloc[-1]].sort_values("seed")
        image = _heat_map(panels[-1], rows, "seed", "other_seed", vmin=0, vmax=1)
        panels[-1].set_title(f"at {rows['site'].iloc[0]}")
        figure.colorbar(image, label="CKA")
    return figure


def fourier(table: pd.DataFrame) -> Figure:
    figure, (spectra, measures) = style.panels(2, height=4.2)
    shares = select(_last(table), "power_share")
    shares = shares[shares["seed"].isin(shares["seed"].unique()[:_MOST_SPECTRA])]
    image = _heat_map(spectra, shares, "seed", "frequency", cmap="Blues", vmin=0)
    figure.colorbar(image, label="share of the neuron-to-logit map's power")
    if table["step"].nunique() > 1:
        for index, metric in enumerate(_MEASURES):
            if len(rows := select(table, metric)):
                seed_lines(measures, rows, metric.replace("_", " "), nth_line(index))
        step_axis(measures)
    else:
        rows = table[table["metric"].isin(_MEASURES)].replace({"metric": {"_loss": ""}}, regex=True)
        measures.plot(rows["metric"], rows["value"], "o", alpha=0.6, label="a seed")
    measures.set(ylabel="loss", yscale="log")
    style.plain_log_ticks(measures)
    return figure


FIGURES: dict[str, Callable[[pd.DataFrame], Figure]] = {
    draw.__name__: draw for draw in (patching, attribution, attention, similarity, fourier)
}


def _last(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["step"] == table["step"].max()]


def _with_parts(rows: pd.DataFrame) -> pd.DataFrame:
    """Names each site's head in one column."""
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, "site", "head", "position"])))
    names = [
        site if pd.isna(head) else f"{site} {head:.0f}"
        for site, head in rows[["site", "head"]].to_numpy()
    ]
    return rows.astype({"site": str}).assign(part=names)


def _by_category(axes: Axes, rows: pd.DataFrame, x: str) -> None:
    if rows["step"].nunique() == 1:
        points(axes, {"mean with its 95% interval, and each seed": (rows, nth_line(0))}, x)
        return
    for index, (name, own) in enumerate(rows.groupby(x, sort=False)):
        curve(axes, own, "step", None, nth_line(index))
        axes.lines[-1].set_label(str(name))
    step_axis(axes, log=True)


def _heat_map(axes: Axes, rows: pd.DataFrame, y: str, x: str, **colors: Any) -> Any:
    grid = rows.groupby([y, x])["value"].mean().unstack().reindex(rows[y].unique())
    image = axes.imshow(grid.to_numpy(float), aspect="auto", **colors)
    for axis, names, most in (axes.xaxis, grid.columns, 12), (axes.yaxis, grid.index, 64):
        ticks = np.arange(len(names))[:: -(-len(names) // most)]
        axis.set_ticks(ticks, [str(names[tick]) for tick in ticks])
    axes.set(xlabel=x.replace("_", " "), ylabel=y)
    axes.grid(visible=False)
    return image


def _token_ticks(axis: Any, rows: pd.DataFrame, position: str, token: str) -> None:
    labels = rows.groupby(position)[token].first().astype(str).tolist()
    axis.set_ticks(range(len(labels)), labels, fontsize=8)
    for text in axis.get_ticklabels() if axis.axis_name == "x" else ():
        text.set_rotation(90 * (len(text.get_text()) > 2))
