"""All that a report is made from, as the files in report/data."""

import json
from pathlib import Path

import pandas as pd

from arithjax.config import resolve
from arithjax.config.components import lookup
from arithjax.config.naming import slug
from arithjax.errors import InputError, StorageError
from arithjax.reporting.saved import read_table, to_csv
from arithjax.storage.metrics import BOUNDS
from arithjax.studies.results import LOG, Results
from arithjax.toolkit.statistics import declared
from arithjax.toolkit.tables import COLUMNS, tidy

_INDEX = "index.json"


def files_of(study: str, results: Results) -> dict[str, str]:
    """By path under report/: a table for each analysis, and an index."""
    index = {
        "study": study,
        "scale": results.scale,
        "parts": sorted(results.parts),
        "labels": results.labels,
        "tables": {analysis: list(tables) for analysis, tables in results.tables.items()},
        "gaps": results.gaps,
        "configs": {name: config.to_dict() for name, config in results.configs.items()},
    }
    found = {f"data/{_INDEX}": json.dumps(index, indent=1) + "\n"}
    for analysis, tables in results.tables.items():
        joined = pd.concat([table.assign(condition=name) for name, table in tables.items()])
        found[f"data/{slug(analysis)}.csv"] = to_csv(tidy(joined.reset_index(drop=True)))
    return found


def read_results(folder: Path, study: str, scale: str | None) -> Results:
    """The inverse of `files_of`. None takes whichever scale the folder holds."""
    path = folder / "report" / "data" / _INDEX
    if not path.is_file():
        raise InputError(f"There is no {path}. Run the study once without --report-only.")
    try:
        index = json.loads(path.read_bytes())
        held, parts = (index["study"], index["scale"]), set(index["parts"])
        labels, listed, gaps, settings = (index[x] for x in ("labels", "tables", "gaps", "configs"))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StorageError(f"{path} is damaged: {error!r}.") from error
    if held != (study, scale or held[1]):
        raise InputError(f"{folder} holds the study {held[0]} at the scale {held[1]}.")
    tables = {x: _by_condition(path.with_name(f"{slug(x)}.csv"), x, listed[x]) for x in listed}
    configs = {name: resolve(config) for name, config in settings.items()}
    return Results(held[1], parts, labels, configs, tables, gaps)


def _by_condition(path: Path, analysis: str, names: list[str]) -> dict[str, pd.DataFrame]:
    joined, tables = read_table(path), {}
    for name in names:
        if "condition" not in joined or (rows := joined[joined["condition"] == name]).empty:
            raise InputError(f"{path} has no rows of the condition {name!r}.")
        groupings = rows.drop(columns=[*COLUMNS, "condition"]).dropna(axis="columns", how="all")
        table = tidy(rows[COLUMNS].join(groupings.infer_objects()).reset_index(drop=True))
        tables[name] = declared(table, lookup("analysis", analysis))
        if analysis == LOG:
            table.attrs["bounds"] = dict(BOUNDS)
    return tables
