"""Keeps compiled programs between processes, in JAX's cache, and keeps that cache in repair.

JAX never replaces an entry that it cannot read. Its own bound locks the folder for every read,
scans it for every write, and fails on any entry that was written without the bound. It has no
public hook for either job, so this module wraps the two functions that read and write an entry.
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

MOST_BYTES = 2 * 10**9
# A process trims the cache at its first write, and then after this many more.
_WRITES_BETWEEN_TRIMS = 50
_ENTRY_SUFFIX = "-cache"
# JAX keeps only what took a second to compile, which no quick program does.
_KEPT_AFTER = "jax_persistent_cache_min_compile_time_secs"
_JAX_DEFAULT_SECONDS = 1.0
_KEPT_AFTER_SECONDS = 0.05

_writes = itertools.count()


def enable() -> None:
    """Turns the cache on. A folder or a threshold that the user has chosen stays."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError, RuntimeError):
            folder = _default_folder()
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
    if settings[_KEPT_AFTER] == _JAX_DEFAULT_SECONDS and _KEPT_AFTER.upper() not in os.environ:
        jax.config.update(_KEPT_AFTER, _KEPT_AFTER_SECONDS)
    _wrap_reads_and_writes()


def trim(folder: Path, most_bytes: int) -> None:
    """Removes the entries that were read longest ago, until the others fit in `most_bytes`."""
    entries = {}
    for path in folder.glob(f"*{_ENTRY_SUFFIX}"):
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            entries[path] = path.stat()
    size = 0
    for path in sorted(entries, key=lambda path: entries[path].st_atime, reverse=True):
        size += entries[path].st_size
        if size > most_bytes:
            path.unlink(missing_ok=True)


def _default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arithjax"


def _folder_in_use() -> Path:
    return Path(jax.config.values["jax_compilation_cache_dir"])


@functools.cache
def _wrap_reads_and_writes() -> None:
    # A JAX that has moved these functions still has a cache, though without the repairs.
    with contextlib.suppress(ImportError, AttributeError):
        from jax._src import compilation_cache

        cache: Any = compilation_cache
        cache.get_executable_and_time = _removing_damage(cache.get_executable_and_time)
        cache.put_executable_and_time = _trimming(cache.put_executable_and_time)


def _removing_damage(read: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an unreadable entry a miss, after which JAX compiles and writes it again."""

    def read_or_remove(cache_key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(cache_key, *arguments, **options)
        except Exception:
            folder = _folder_in_use()
            # A cache in a bucket is no local folder.
            if jax.config.values["jax_raise_persistent_cache_errors"] or not folder.is_dir():
                raise
            (folder / f"{cache_key}{_ENTRY_SUFFIX}").unlink(missing_ok=True)
            return None, None

    return read_or_remove


def _trimming(write: Callable[..., Any]) -> Callable[..., Any]:
    """Bounds the default folder. A process that only reads never pays for that."""

    def trim_and_write(*arguments: Any, **options: Any) -> Any:
        is_due = next(_writes) % _WRITES_BETWEEN_TRIMS == 0
        user_has_a_bound = jax.config.values["jax_compilation_cache_max_size"] >= 0
        with contextlib.suppress(OSError, RuntimeError):
            if is_due and not user_has_a_bound and _folder_in_use() == _default_folder():
                trim(_folder_in_use(), MOST_BYTES)
        return write(*arguments, **options)

    return trim_and_write
