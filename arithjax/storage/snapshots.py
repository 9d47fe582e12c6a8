"""A folder of array trees by step. Each is written whole, and checked before it is read."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from arithjax.errors import StorageError
from arithjax.storage.files import PARTIAL, rename_folder, sync, writing

Tree = dict[str, Any]

_MANIFEST = "manifest.json"
_ARRAYS = "arrays"


def digest(tree: Tree) -> str:
    """Identifies a tree by its names and numbers, wherever and however it is stored."""
    hasher = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        hasher.update(f"{[key.key for key in path]}{leaf.dtype}{leaf.shape}".encode())
        hasher.update(leaf.tobytes())
    return hasher.hexdigest()


@dataclass(frozen=True)
class Snapshots:
    folder: Path

    @property
    def steps(self) -> list[int]:
        names = [path.name for path in self.folder.glob("*")]
        return sorted(int(name) for name in names if name.isascii() and name.isdigit())

    def write(self, step: int, tree: Tree, origin: dict[str, Any] | None = None) -> None:
        """`origin` says what made the tree, for `run.json` to be checked against."""
        target, partial = self.folder / str(step), self.folder / f"{step}{PARTIAL}"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            with writing(target):
                partial.mkdir(parents=True)
                _save(partial / _ARRAYS, tree)
                files = {
                    path.relative_to(partial).as_posix(): _checksum(path)
                    for path in sorted(partial.rglob("*"))
                    if path.is_file()
                }
                manifest = {"digest": digest(tree), "files": files, "origin": origin}
                (partial / _MANIFEST).write_text(json.dumps(manifest, indent=1))
                for path in partial.rglob("*"):
                    sync(path)
                self.remove(step)
                rename_folder(partial, target)
                sync(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def read(self, step: int) -> Tree:
        self.verify(step)
        return self.read_verified(step)

    def read_verified(self, step: int) -> Tree:
        path = self.folder / str(step) / _ARRAYS
        with _checkpointer() as checkpointer:
            return checkpointer.restore(path)

    def verify(self, step: int) -> str:
        """The tree's digest. Raises a StorageError that names the first damaged file."""
        path = self.folder / str(step) / _MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            for name, checksum in manifest["files"].items():
                path = self.folder / str(step) / name
                if _checksum(path) != checksum:
                    raise StorageError(f"{path} is damaged: its checksum does not match.")
            return str(manifest["digest"])
        except OSError as error:
            raise StorageError(f"{path} cannot be read: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StorageError(f"{path} is damaged: it is not a manifest.") from error

    def origin(self, step: int | None = None) -> dict[str, Any] | None:
        """By default that of the newest snapshot with a readable manifest."""
        for one in reversed(self.steps) if step is None else [step]:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                return json.loads((self.folder / str(one) / _MANIFEST).read_bytes()).get("origin")
        return None

    def stamp(self, step: int) -> tuple[Any, ...]:
        """Changes whenever one of the snapshot's files does, and reads none of them."""
        with contextlib.suppress(OSError):
            found = [(path, path.stat()) for path in sorted((self.folder / str(step)).rglob("*"))]
            return tuple((path, x.st_ino, x.st_size, x.st_ctime_ns) for path, x in found)
        return ()

    def digest_if_intact(self, step: int) -> str | None:
        try:
            return self.verify(step)
        except StorageError:
            return None

    def is_intact(self, step: int) -> bool:
        return self.digest_if_intact(step) is not None

    def newest_intact(
        self, verify: Callable[[int], object] | None = None
    ) -> tuple[int | None, str | None]:
        """The newest intact step, if any, and what is wrong with the newest of all, if anything."""
        damage = None
        for step in reversed(self.steps):
            try:
                (verify or self.verify)(step)
            except StorageError as error:
                damage = damage or str(error)
            else:
                return step, damage
        return None, damage

    def remove(self, step: int) -> None:
        # Renamed first, so that a half-deleted snapshot is never taken for a damaged one.
        target, doomed = self.folder / str(step), self.folder / f"{step}.old{PARTIAL}"
        shutil.rmtree(doomed, ignore_errors=True)
        if target.exists():
            rename_folder(target, doomed)
            shutil.rmtree(doomed, ignore_errors=True)

    def clear_unfinished(self) -> None:
        for path in self.folder.glob(f"*{PARTIAL}"):
            shutil.rmtree(path, ignore_errors=True)


def _checkpointer() -> ocp.Checkpointer:
    """Synchronous, so no failure is missed; and private to this process, which alone writes."""
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _save(path: Path, tree: Tree) -> None:
    # Orbax fails noisily on a full disk, so the room is tried first.
    if hasattr(os, "posix_fallocate"):
        with tempfile.TemporaryFile(dir=path.parent) as room:
            os.posix_fallocate(room.fileno(), 0, sum(x.nbytes for x in jax.tree.leaves(tree)))
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(path, tree)
    except ValueError as error:
        # TensorStore reports a failed write as a ValueError, followed by its own source lines.
        raise OSError(str(error).partition(" [")[0]) from error


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
