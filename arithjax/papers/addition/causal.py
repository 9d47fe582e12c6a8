"""The addition study's section on interchange interventions: is the carry one causal direction?"""

from collections.abc import Iterator

import pandas as pd

from arithjax.papers.addition.conditions import MAIN
from arithjax.studies import Claim, Results, Shown, above, below
from arithjax.toolkit import SHARE, SIGNED_SHARE

_ACCURACY = "interchange_accuracy"
_COLUMNS = {
    "One direction": (_ACCURACY, 1),
    "Four": (_ACCURACY, 4),
    "A random one": (f"random_{_ACCURACY}", 1),
    "Untrained": (f"untrained_{_ACCURACY}", 1),
    "The whole site": (f"whole_site_{_ACCURACY}", 1),
    "Cosine with the carry direction": ("contrast_cosine", 1),
    "Cosine with PC1": ("pc1_cosine", 1),
}


def _by_condition(results: Results, column: str) -> pd.DataFrame:
    metric, size = _COLUMNS[column]
    return pd.DataFrame(
        {name: results.by_seed("interchange", name, metric, dimensions=size) for name in MAIN}
    )


def claims(results: Results) -> Iterator[Claim]:
    one = _by_condition(results, "One direction")
    for name, label in MAIN.items():
        statement, quantity = f"One direction holds the carry in {label}", "interchange accuracy"
        yield above(statement, quantity, one[name], 0.85, within=SHARE, id=f"causal/{name}")
    yield below(
        "Four directions add little to one",
        "gain in interchange accuracy, highest of the four conditions",
        (_by_condition(results, "Four") - one).max(axis=1, skipna=False),
        0.05,
        within=SIGNED_SHARE,
        id="causal/more",
    )
    controls = [_by_condition(results, x) for x in ("A random one", "Untrained")]
    yield below(
        "A random direction, or a search on untrained weights, does not give the carry",
        "interchange accuracy, highest of both controls in the four conditions",
        pd.concat(controls, axis=1).max(axis=1, skipna=False),
        0.25,
        within=SHARE,
        id="causal/controls",
    )
    yield above(
        "The causal direction is the paper's PC1",
        "their cosine, lowest of the four conditions",
        _by_condition(results, "Cosine with PC1").min(axis=1, skipna=False),
        0.9,
        within=SHARE,
        id="causal/pc1",
    )


def shown(results: Results) -> Iterator[Shown]:
    rows = [
        {"Condition": results.label(name)}
        | {
            column: results.cell("interchange", name, metric, dimensions=size)
            for column, (metric, size) in _COLUMNS.items()
        }
        for name in MAIN
    ]
    caption = (
        "How often c_2 becomes what another sum's carry would make it, on held-out pairs. The "
        "whole site also brings that sum's digits."
    )
    yield "interchange", caption, rows
