"""Tables as text, CSV and LaTeX. Whatever text they hold stays text."""

from typing import Any

import pandas as pd

from arithjax.reporting.saved import FORMULA
from arithjax.toolkit.statistics import Estimate, summarize
from arithjax.toolkit.tables import MINUS

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Braced, since after a line break they would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "±": r"$\pm$",
    MINUS: "$-$",
}


def _cell(value: float) -> str:
    return (
        "-" if pd.isna(value) else f"{value:.1e}" if 1e-12 < abs(value) < 5e-4 else f"{value:.4f}"
    )


def summary_text(table: pd.DataFrame) -> str:
    """A tidy table's estimates over seeds, in a block for each set of groupings."""
    diverged = table[table["metric"] == "diverged_at"]
    measured = table.drop(diverged.index)
    groupings = list(table.columns.drop(["seed", "step", "metric", "value"]))
    blocks = []
    for _, block in measured.groupby(
        [measured[g].isna() for g in groupings] or (lambda _: 0), sort=False
    ):
        metrics = block.dropna(axis="columns", how="all").groupby("metric", sort=False)
        summary = pd.concat(summarize(rows) for _, rows in metrics)
        for column in Estimate._fields[:4]:
            summary[column] = summary[column].map(_cell)
        summary["diverged"] = [(diverged["step"] == step).sum() for step in summary["step"]]
        blocks.append(summary.to_string(index=False))
    one_seed = measured["seed"].nunique() == 1
    notes = [
        "One seed gives no spread or interval."
        if one_seed
        else "low, high: 95% interval over seeds. Values that all tie have none."
    ]
    for seed, step in diverged.groupby("seed")["value"].min().items():
        notes.append(f"Seed {seed} diverged at step {step:,.0f}, and is left out from there on.")
    return "\n\n".join([*blocks, "\n".join(notes)])


def to_csv(table: pd.DataFrame) -> str:
    """A table for people to read. `saved.to_csv` writes one that is to be read again."""

    def guard(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    return table.rename(columns=guard).map(guard).to_csv(index=False, lineterminator="\n")


def to_latex(table: pd.DataFrame, caption: str) -> str:
    """For a document that loads booktabs."""

    def escape(cell: Any) -> str:
        return "".join(_LATEX.get(character, character) for character in str(cell))

    head, *body = (
        " & ".join(map(escape, row)) + r" \\" for row in [table.columns, *table.to_numpy()]
    )
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
