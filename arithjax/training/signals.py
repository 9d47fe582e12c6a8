"""Turns Ctrl-C and SIGTERM into a request that the loop answers between two chunks of steps."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from arithjax.errors import Interrupted


def end_on_sigterm() -> None:
    """Makes sure that SIGTERM ends the process, unless Python has a handler for it. JAX's
    preemption service takes it over unseen, and a container's first process ignores it."""
    if _in_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _exit if os.getpid() == 1 else signal.SIG_DFL)


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Gives the list of the signals received so far. A second Ctrl-C stops at once, and a signal
    that the block has left unanswered is raised as it ends."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with contextlib.ExitStack() as stack:
        if _in_main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield received
    if received:
        message = "Stopped after a run's last save. Run the same command to go on."
        raise Interrupted(message, max(received))


def _exit(number: int, _: FrameType | None) -> None:
    os._exit(128 + number)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
