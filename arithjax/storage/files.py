"""Writes that either happen whole or not at all, and errors that name the file."""

import contextlib
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from arithjax.errors import InputError, StorageError

# The ending of an unfinished write.
PARTIAL = ".partial"
LOCK, LEASE = ".lock", ".lease"


def absolute(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path).strip():
        raise InputError("The directory's name is empty.")
    # Path() turns "gs://" into "gs:/".
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise InputError(
            f"{os.fspath(path)} is a URL, and arithjax reads and writes only local paths. Train "
            "on a local or network disk, and copy the run afterwards."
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


def rename_folder(folder: Path, target: Path) -> None:
    try:
        folder.rename(target)
    except OSError as error:
        raise StorageError(
            f"Cannot rename {folder} to {target.name}: {error.strerror or error}. Saving needs "
            "that, and a mounted bucket cannot do it: use a local or network disk."
        ) from error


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
