"""Which columns of the tables tell one comparison from another."""

import math
from collections.abc import Sequence

import pandas as pd

from arithjax.errors import InputError

# Each run may have a value of its own of these, which the result then shows.
SIDES = ("step", "decoder")

_NEVER = ("seed", "metric", "value", "censored", "token", "query_token", "key_token")


def spelled_alike(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """A spreadsheet may have changed the case of a header."""
    spellings = {name for table in tables.values() for name in table}

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        def usual(name: str) -> str:
            alike = {x for x in spellings if str(x).casefold() == str(name).casefold()}
            return max(alike) if len(alike & set(table)) == 1 else name

        return table.rename(columns=usual)

    return {label: renamed(table) for label, table in tables.items()}


def is_by_head(table: pd.DataFrame) -> bool:
    names = table.filter(["part", "sender"]).to_numpy(str).ravel()
    return "head" in table or bool(pd.Series(names, dtype=str).str.contains(r"head_\d+$").any())


def groupings_of(
    tables: dict[str, pd.DataFrame], sides: Sequence[str], live: Sequence[str]
) -> list[str]:
    """Without the columns that someone has added to a saved table. `live` tables have none."""
    columns = dict.fromkeys(name for table in tables.values() for name in table)
    groupings = [name for name in columns if name not in (*_NEVER, *sides)]
    # A remark that differs in every row would make any grouping look needless, so those go first.
    for name in sorted(groupings, key=lambda name: _values_of(name, tables))[::-1]:
        rest = [other for other in groupings if other != name]
        is_own = name in SIDES or any(name in tables[label] for label in live)
        if not is_own and _is_remark(name, rest, list(tables.values())):
            groupings = rest
    for label, table in tables.items():
        if lacking := [name for name in groupings if name not in table]:
            raise InputError(f"{label} has no grouping {lacking[0]!r}, as the others do.")
        if table.duplicated(["seed", *groupings]).any():
            raise InputError(f"{label} has several values of the metric for one seed and grouping.")
    return groupings


def _values_of(name: str, tables: dict[str, pd.DataFrame]) -> float:
    """Infinitely many, if some table lacks the column."""
    return max(x[name].nunique() if name in x else math.inf for x in tables.values())


def _is_remark(name: str, rest: list[str], tables: list[pd.DataFrame]) -> bool:
    """It tells no two rows of a seed apart; and some table lacks it, or it differs by seed."""
    having = [table for table in tables if name in table]
    keys = [[other for other in rest if other in table] for table in having]
    if any(x.duplicated(["seed", *own]).any() for x, own in zip(having, keys, strict=True)):
        return False
    return len(having) < len(tables) or any(
        (x.groupby(["metric", *own], dropna=False)[name].nunique(dropna=False) > 1).any()
        for x, own in zip(having, keys, strict=True)
    )
