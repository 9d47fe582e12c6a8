"""Writes a command's results under their usual names, and keeps those that stood there."""

import itertools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from arithjax.errors import InputError
from arithjax.storage import files

EARLIER = "earlier"

# How our own files begin.
_BEGINNINGS = (b"seed,step,metric,value", b"run,", b"\x89PNG", b"%PDF", b'{"over"', b'{\n "files"')


def require_free(paths: Iterable[Path], inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuses to put a result in the place of an input, or of a file that is not a result."""
    given = {files.absolute(path) for path in inputs}
    for path in filter(_has_content, paths):
        with files.writing(path), path.open("rb") as file:
            is_ours = file.read(32).startswith(_BEGINNINGS)
        if path.resolve() in given or not is_ours:
            what = "an input" if path.resolve() in given else "not one of arithjax's results"
            raise InputError(f"{path} is {what}, and would be replaced. Choose another --output.")


def save(contents: Mapping[Path, bytes], record: Mapping[str, Any] | None = None) -> str:
    """Files of one folder, and what they were made from as JSON, named as the first of them is.

    Returns:
      A line for the user.
    """
    first, *_ = contents
    written, held = dict(contents), list(contents)
    if record is not None:
        described = {"files": [path.name for path in contents], **record}
        path = first.with_suffix(".json")
        written[path] = (json.dumps(described, indent=1, default=str) + "\n").encode()
        held += [path, *(path.with_name(name) for name in _listed_in(path))]
    with files.writing(first):
        held = [path for path in dict.fromkeys(held) if _has_content(path)]
        same = all(path.read_bytes() == written.get(path) for path in held)
    note = "" if same else f" What was there before is now in {set_aside(held)}."
    for path, content in written.items():
        files.write_file(path, content)
    return f"Wrote {', '.join([str(first), *(path.name for path in list(written)[1:])])}.{note}"


def set_aside(paths: list[Path]) -> Path:
    """Moves files of one folder into a new one under it, such as earlier/accuracy-1."""
    folders = (paths[0].parent / EARLIER / f"{paths[0].stem}-{n}" for n in itertools.count(1))
    with files.writing(paths[0]):
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
        for path in paths:
            path.rename(folder / path.name)
    return folder


def _has_content(path: Path) -> bool:
    with files.writing(path):
        return path.exists() and path.stat().st_size > 0


def _listed_in(record: Path) -> list[str]:
    try:
        return [Path(name).name for name in json.loads(record.read_bytes())["files"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []
