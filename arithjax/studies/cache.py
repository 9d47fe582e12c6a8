"""Keeps a study's analyses, under a key that changes with anything that they depend on."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from arithjax.config.components import find, is_shipped
from arithjax.config.naming import slug
from arithjax.decoders import listed
from arithjax.reporting.saved import read_table, to_csv
from arithjax.run import Run
from arithjax.storage import RunDirectory, files
from arithjax.toolkit.analyzing import analyze
from arithjax.toolkit.statistics import declared

# No analysis imports these, so work on a figure or a report need not repeat any.
_PRESENTATION = ("benchmark", "cli", "papers", "reporting", "studies")


def source_digests(package: Path) -> dict[str, str]:
    """An analysis also runs its helpers, the tasks, the models and the decoders."""
    sources = [path.relative_to(package) for path in package.rglob("*.py")]
    return {
        path.as_posix(): hashlib.sha256((package / path).read_bytes()).hexdigest()
        for path in sources
        if path.parts[0] not in _PRESENTATION and (package / path).is_file()
    }


# Taken at import: a file that is edited while a study trains is not the code that then runs.
_CODE = source_digests(Path(__file__).parents[1])


class AnalysisCache:
    """One run's tables in `folder`."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self._folder = run, folder
        checkpoints = RunDirectory(run.path).checkpoints
        # An ancestor's problems, and the run's own, decide what is held out.
        read = [run.path / "run.json", run.path / "metrics.csv", *run.path.glob("problems/*")]
        self._files = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in read
            if path.exists()
        }
        self._digests = {step: checkpoints.digest_if_intact(step) for step in run.steps}

    def table(self, name: str, options: Mapping[str, Any] | Callable[..., Any]) -> pd.DataFrame:
        """Always read back from its CSV, so that a fresh table and a kept one are the same."""
        table_path, key_path = (self._folder / f"{slug(name)}.{end}" for end in ("csv", "key"))
        if callable(options):
            files.write_file(table_path, to_csv(analyze(self._run, options)))
            return read_table(table_path)
        config = self._run.config
        # A user's code and files are in no digest.
        own = config.task, config.model, config.objective
        decoders = map(self._run.decoder, listed(options.get("decoders") or ()))
        keeps = (
            not options.keys() & {"problems", "corrupted", "heads_like"}
            and all(map(is_shipped, [find("analysis", name), *map(type, own)]))
            and all(is_shipped(type(x)) for x in decoders if x)
        )
        inputs = {
            "checkpoints": self._digests,
            "config": config.to_dict() | {"init": None},
            "files": self._files,
            "analysis": [name, options],
            "code": _CODE,
        }

        def key(csv: bytes) -> bytes:
            described = json.dumps(inputs, sort_keys=True, default=repr).encode()
            return hashlib.sha256(described + csv).hexdigest().encode()

        csv = table_path.read_bytes() if table_path.is_file() else b""
        if not keeps or not key_path.is_file() or key_path.read_bytes() != key(csv):
            csv = to_csv(analyze(self._run, name, **options)).encode()
            files.write_file(table_path, csv)
            files.write_file(key_path, key(csv))
        return declared(read_table(table_path), find("analysis", name))
