"""The addition study's section on decoding: how few passes MDM needs, and in which order."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from arithjax.analysis.sampling import PASSES, draw_frontier
from arithjax.papers.addition.conditions import DECODED, MAIN
from arithjax.studies import Claim, Results, Shown, above, below
from arithjax.toolkit import (
    BANDS,
    SIGNED_SHARE,
    curve,
    legend_below,
    new_figure,
    nth_line,
    share_axis,
)

LONG_CASCADES = [3, 4, 5]
# The most exact match that a decoder may lose, and still be said to keep its accuracy.
ALLOWED_LOSS = 0.02


def _one_by_one(decoder: str) -> dict[str, Any]:
    return {"decoder": decoder, "setting": "tokens_per_step=1"}


_THRESHOLD: dict[str, Any] = {"decoder": "threshold", "setting": "level=0.9"}


def _length(results: Results, name: str) -> int:
    return results.configs[name].task.token_spec.answer_length


def _quicker(results: Results, name: str) -> dict[str, dict[str, Any]]:
    at_once = {"decoder": "confidence", "setting": f"tokens_per_step={_length(results, name)}"}
    return {"at a threshold of 0.9": _THRESHOLD, "in one pass": at_once}


def _on_long_cascades(results: Results, name: str, decoder: str) -> pd.Series:
    where = _one_by_one(decoder) | {"cascade": LONG_CASCADES}
    return results.by_seed("sampling", name, "exact_match_by_cascade", **where)


def claims(results: Results) -> Iterator[Claim]:
    for name in DECODED:
        label = MAIN[name][0].upper() + MAIN[name][1:]
        usual = results.by_seed("sampling", name, "exact_match", **_one_by_one("confidence"))
        for how, where in _quicker(results, name).items():
            yield above(
                f"{label} keeps its accuracy {how}",
                "exact match, minus that of one token a pass by confidence",
                results.by_seed("sampling", name, "exact_match", **where) - usual,
                -ALLOWED_LOSS,
                within=SIGNED_SHARE,
                id=f"passes/{name}/{where['decoder']}",
            )
        yield below(
            f"{label} needs under half of the passes at that threshold",
            "forward passes",
            results.by_seed("sampling", name, "forward_passes", **_THRESHOLD),
            _length(results, name) / 2,
            within=PASSES,
            id=f"passes/{name}/count",
        )
        yield above(
            f"{label}: on long cascades, the lowest digit first beats confidence",
            "difference in exact match, with each cascade length found above 2 weighing the same",
            _on_long_cascades(results, name, "right_to_left")
            - _on_long_cascades(results, name, "confidence"),
            within=SIGNED_SHARE,
            id=f"long_chains/{name}",
        )


def shown(results: Results) -> Iterator[Shown]:
    figure, every = new_figure(4, columns=2, height=3.8)
    for name, trade, cascades in zip(DECODED, every[:2], every[2:], strict=True):
        metrics = "exact_match", "forward_passes"
        table = pd.concat(results.final("sampling", name, metric) for metric in metrics)
        if table.empty:
            continue
        draw_frontier(trade, table)
        trade.set_title(results.label(name))
        for index, decoder in enumerate(table["decoder"].unique()):
            metric, where = "exact_match_by_cascade", _one_by_one(decoder)
            rows = results.final("sampling", name, metric, **where)
            curve(cascades, rows, "cascade", decoder, nth_line(index))
        cascades.set(xlabel="longest cascade through pairs that sum to 9", title="One token a pass")
        share_axis(cascades, "exact match")
    legend_below(figure)
    caption = (
        f"Each point above is a decoder's setting. right_to_left is lowest digit first. {BANDS}"
    )
    yield "decoding", caption, figure

    rows_of_table = [
        {
            "Condition": results.label(name),
            "Decoding": how,
            "Forward passes": results.cell("sampling", name, "forward_passes", **where),
            "Exact match": results.cell("sampling", name, "exact_match", **where),
        }
        for name in DECODED
        for how, where in (
            {"by confidence": _one_by_one("confidence")} | _quicker(results, name)
        ).items()
    ]
    yield "passes", "Held-out exact match over all carry counts, and what it costs.", rows_of_table
