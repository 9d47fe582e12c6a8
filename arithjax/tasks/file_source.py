"""A run's problems, where `data.train_file` or `data.test_file` gives them."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

from arithjax.config.groups import MAX_SET_SIZE, DataConfig
from arithjax.errors import InputError
from arithjax.tasks.base import TokenTask
from arithjax.tasks.files import read_set
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.tokens import Problem, Problems

# Each file's setting, and that of how many of its problems are used.
FILES = {"train_file": "size", "test_file": "held_out"}


def files_of(data: DataConfig) -> dict[str, str]:
    return {name: path for name in FILES if (path := getattr(data, name))}


def problems_in(path: str, task: TokenTask) -> Problems:
    return _contents(path, task)[0]


def listed_in(path: str, task: TokenTask) -> list[Problem]:
    """In the task's own terms. A mixture's keep the parts that the file names, as tokens cannot."""
    tokens, named = _contents(path, task)
    return named or task.decode(tokens)


def _contents(path: str, task: TokenTask) -> tuple[Problems, list[Problem]]:
    file = Path(path).expanduser().absolute()
    facts = file.stat() if file.exists() else None
    return _read(
        file, facts and (facts.st_ino, facts.st_size, facts.st_ctime_ns), task, task.digest
    )


@functools.lru_cache(maxsize=4)
def _read(
    path: Path, stamp: object, task: TokenTask, digest: str
) -> tuple[Problems, list[Problem]]:
    listed = task.read_file(read_set(path, MAX_SET_SIZE))
    return task.encode(listed), listed if isinstance(task, Mixture) else []


def with_files(task: TokenTask, data: DataConfig, paths: dict[str, str]) -> DataConfig:
    """`data` reading those files, with the sizes that it left open filled in."""
    changes: dict[str, Any] = dict(paths)
    for name, path in paths.items():
        count, asked = problems_in(path, task).size, getattr(data, FILES[name])
        if count < asked < MAX_SET_SIZE:
            raise InputError(f"data.{FILES[name]} is {asked:,}, and {path} has {count:,} problems.")
        changes[FILES[name]] = min(count, asked)
    return dataclasses.replace(data, **changes)


def digests(task: TokenTask, data: DataConfig) -> dict[str, str]:
    def digest(tokens: Problems, named: list[Problem]) -> str:
        parts = ",".join(problem.part for problem in named).encode()
        return hashlib.sha256(tokens.prompt.tobytes() + parts).hexdigest()

    return {name: digest(*_contents(path, task)) for name, path in files_of(data).items()}


def as_csv(path: str, task: TokenTask) -> str:
    """The file's problems alone, for a run to keep."""
    return task.file_text(listed_in(path, task), ".csv")
