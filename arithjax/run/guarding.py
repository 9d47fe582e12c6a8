"""Keeps an open run from answering by code that has changed since it was trained."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from arithjax.config import Config
from arithjax.storage import RunDirectory
from arithjax.training import probes


class Guard:
    """A user's component is read afresh at each trace, so each begins with its probes."""

    def __init__(self, directory: RunDirectory, config: Config) -> None:
        self._path, self._config, self._within = directory.path, config, False
        self._recorded = directory.description()["probes"]
        self._is_needed = bool(self._recorded.keys() & probes.TRACED)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        if self._within or not self._is_needed:
            yield
            return
        # Another thread is outside whatever JAX transformation this one is in.
        with ThreadPoolExecutor(1) as pool:
            now = pool.submit(probes.of_answers, self._config).result()
        probes.require_equal(self._path, self._recorded, now)
        self._within = True
        try:
            yield
        finally:
            self._within = False

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _Guarded(self, function) if self._is_needed else function


@dataclass(frozen=True)
class _Guarded:
    """Equal for equal queries, so that their programs are kept."""

    guard: Guard
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        with self.guard.tracing():
            return self.function(*arguments)
