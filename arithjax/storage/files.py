"""Writes that either happen whole or not at all, and errors that name the file."""

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import filelock

from arithjax.errors import InputError, StorageError

# The ending of an unfinished write.
PARTIAL = ".partial"
LOCK, LEASE = ".lock", ".lease"
LEASE_SECONDS = 30


def absolute(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path).strip():
        raise InputError("The directory's name is empty.")
    # Path() turns "gs://" into "gs:/".
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise InputError(
            f"{os.fspath(path)} is a URL, and arithjax reads and writes only local paths. Mount "
            "the bucket as a folder, or copy the run afterwards."
        )
    try:
        return Path(path).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot use {os.fspath(path)!r} as a path: {error}") from error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_new(contents: dict[Path, bytes]) -> None:
    """Writes all of the files, or none if one would replace something else."""
    for path, content in contents.items():
        with writing(path):
            if path.exists() and path.read_bytes() != content:
                raise StorageError(
                    f"{path} exists and holds something else. Choose another output."
                )
    for path, content in contents.items():
        write_file(path, content)


def require_own(folder: Path, marker: str, kind: str) -> None:
    """Refuses a folder that is neither new, nor empty, nor marked by the file `marker`."""
    with writing(folder):
        if folder.exists() and not (folder / marker).is_file():
            names = [path.name for path in folder.iterdir()] if folder.is_dir() else [folder.name]
            if any(
                name not in (LOCK, LEASE) and not fnmatch(name, f"{marker}.*{PARTIAL}")
                for name in names
            ):
                raise StorageError(
                    f"{folder} exists and is not a {kind} directory (it has no {marker}). "
                    "Choose a new or empty directory."
                )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder's lock. A killed process does not keep it."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock: filelock.BaseFileLock
        if _has_flock(folder):
            lock = filelock.FileLock(folder / LOCK, blocking=False)
        else:
            # Its holder renews it, so that another host can tell when that one has died.
            lock = filelock.SoftFileLease(
                folder / LEASE, lease_duration=LEASE_SECONDS, timeout=2 * LEASE_SECONDS
            )
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(f"Another process is already training in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


def _has_flock(folder: Path) -> bool:
    """Some Lustre and NFS mounts do not."""
    with tempfile.TemporaryFile(dir=folder, suffix=LOCK) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
