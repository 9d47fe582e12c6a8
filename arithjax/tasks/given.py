"""A run's problems, where `data.train_file` or `data.test_file` gives them."""

import dataclasses
import functools
import hashlib
from pathlib import Path

from arithjax.config.schema import MAX_SET_SIZE, Config, DataConfig
from arithjax.errors import InputError
from arithjax.tasks.base import Task
from arithjax.tasks.files import read_set
from arithjax.tasks.tokens import Problems

# Each file's setting, and that of how many of its problems are used.
FILES = {"train_file": "size", "test_file": "held_out"}


def files_of(data: DataConfig) -> dict[str, str]:
    return {name: path for name in FILES if (path := getattr(data, name))}


def problems_in(path: str, task: Task) -> Problems:
    file = Path(path).expanduser().absolute()
    facts = file.stat() if file.exists() else None
    return _read(
        file, facts and (facts.st_ino, facts.st_size, facts.st_ctime_ns), task, task.digest
    )


@functools.lru_cache(maxsize=4)
def _read(path: Path, stamp: object, task: Task, digest: str) -> Problems:
    return task.encode(read_set(path, MAX_SET_SIZE).operands(task))


def with_files(config: Config, paths: dict[str, str]) -> Config:
    """`config` reading those files, with the sizes that it left open filled in."""
    changes: dict[str, object] = dict(paths)
    for name, path in paths.items():
        count, asked = problems_in(path, config.task).size, getattr(config.data, FILES[name])
        if count < asked < MAX_SET_SIZE:
            raise InputError(f"data.{FILES[name]} is {asked:,}, and {path} has {count:,} problems.")
        changes[FILES[name]] = min(count, asked)
    data = dataclasses.replace(config.data, **changes)  # type: ignore[arg-type]
    return dataclasses.replace(config, data=data)


def digests(config: Config) -> dict[str, str]:
    return {
        name: hashlib.sha256(problems_in(path, config.task).prompt.tobytes()).hexdigest()
        for name, path in files_of(config.data).items()
    }
