"""A run's problems, where `data.train_file` or `data.test_file` gives them."""

import dataclasses
import functools
import hashlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax.config.schema import MAX_SET_SIZE, Config, DataConfig
from arithjax.errors import InputError
from arithjax.tasks.base import Task, pool
from arithjax.tasks.files import read_problems
from arithjax.tasks.sampling import Source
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
    listed = read_problems(path)
    if len(listed) > MAX_SET_SIZE:
        raise InputError(f"{path} has {len(listed):,} problems; a set takes {MAX_SET_SIZE:,}.")
    return task.encode(listed.operands(task))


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


def among(prompt: NDArray, others: NDArray) -> NDArray[np.bool_]:
    """Which rows of `prompt` are also rows of `others`."""
    known = set(map(bytes, np.ascontiguousarray(others, np.int32)))
    return np.array([bytes(row) in known for row in np.ascontiguousarray(prompt, np.int32)], bool)


class FileSource:
    """A set that has no file comes from the task."""

    def __init__(self, task: Task, data: DataConfig) -> None:
        training: Source | _Listed
        if data.train_file:
            training = _Listed(problems_in(data.train_file, task))
        else:
            training = task.source(dataclasses.replace(data, held_out=1))
        self.fixed_set, self.draw = training.fixed_set, training.draw
        if data.test_file:
            listed = problems_in(data.test_file, task)
            # Files are often sorted, and any prefix must be a fair sample.
            order = np.random.RandomState(0).permutation(listed.size)
            self.held_out = listed.take(order[: data.held_out])
            return
        if data.held_out == MAX_SET_SIZE:
            own = task.encode(pool(task))
        else:
            own = task.source(dataclasses.replace(data, size=1, split="independent")).held_out
        assert isinstance(training, _Listed)
        self.held_out = own.take(~among(own.prompt, training.problems.prompt))
        if not self.held_out.size:
            raise InputError(f"{data.train_file} leaves no problem to test on: set data.test_file.")


@dataclasses.dataclass(frozen=True)
class _Listed:
    problems: Problems

    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._take(jax.random.permutation(key, self.problems.size)[:size])

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._take(jax.random.randint(key, (size,), 0, self.problems.size))

    def _take(self, index: jax.Array) -> Problems:
        return Problems(*map(jnp.asarray, self.problems)).take(index)
