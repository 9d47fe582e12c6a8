"""Python's garbage collector, which finds little while we import or trace, and looks often."""

import atexit
import contextlib
import functools
import gc
import io
import sys
from collections.abc import Iterator

_LAST_STANDARD_STREAM = 2


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector, and spares new modules the passes that it makes over young objects."""
    modules_before = len(sys.modules)
    with collector_paused():
        yield
        # Unfreezing puts every object in the oldest generation. It would undo a user's own freeze.
        if len(sys.modules) > modules_before and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()


@functools.cache
def skip_collection_at_exit() -> None:
    """Spares the interpreter's exit the second that it takes to collect JAX's objects."""
    atexit.register(_freeze_unless_writing)


def _freeze_unless_writing() -> None:
    # A file that was left open is flushed only if the collector reaches it.
    files = [found for found in gc.get_objects() if type(found) is io.FileIO and not found.closed]
    if not any(file.writable() and file.fileno() > _LAST_STANDARD_STREAM for file in files):
        gc.freeze()
