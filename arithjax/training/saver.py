"""Writes saves in order on a thread of their own, so that an accelerator need not wait for disk."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Saver:
    """At most `backlog` saves are unwritten when a call returns. After a failed one, no other is
    written, and the next call raises its error."""

    def __init__(self, backlog: int) -> None:
        self._backlog = backlog
        self._pending: collections.deque[Future[None]] = collections.deque()
        self._writer = ThreadPoolExecutor(1)
        self._failed = False

    def __enter__(self) -> "Saver":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Writes what is waiting, unless the user has asked to stop at once."""
        self._writer.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))

    def submit(self, save: Callable[[], None]) -> None:
        self._pending.append(self._writer.submit(self._write, save))
        self.check()

    def check(self) -> None:
        self._collect(self._backlog)

    def finish(self) -> None:
        self._collect(0)

    def _collect(self, most_left: int) -> None:
        while self._pending and (len(self._pending) > most_left or self._pending[0].done()):
            self._pending.popleft().result()

    def _write(self, save: Callable[[], None]) -> None:
        if not self._failed:
            self._failed = True
            save()
            self._failed = False
