"""Keeps a second trainer out of a folder, and tells the first if it has lost it."""

import os
import tempfile
from pathlib import Path

import filelock

from arithjax.errors import StorageError
from arithjax.posix import fcntl
from arithjax.storage.files import LEASE, LOCK, writing

LEASE_SECONDS = 30


class Lock:
    """Held inside a `with`. A killed process does not keep it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: filelock.BaseFileLock | None = None
        self._compromises: list[object] = []

    def __enter__(self) -> "Lock":
        folder = self._folder
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock: filelock.BaseFileLock
            if _has_flock(folder):
                lock = filelock.FileLock(folder / LOCK, blocking=False)
            else:
                # Its holder renews it, so that another host can tell when that one has died.
                lock = filelock.SoftFileLease(
                    folder / LEASE,
                    lease_duration=LEASE_SECONDS,
                    timeout=2 * LEASE_SECONDS,
                    on_compromise=self._compromises.append,
                )
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError(f"Another process is already training in {folder}.") from None
            self._held, self._file = lock, Path(lock.lock_file).stat()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._held is not None
        self._held.release()
        self._held = None

    def require_held(self) -> None:
        """Call it before each write. A process that was suspended for longer than its lease may
        write again before the renewing thread has noticed, so this looks at the file too."""
        if self._held is None:
            return
        path = Path(self._held.lock_file)
        with writing(path):
            own = path.exists() and os.path.samestat(path.stat(), self._file)
        if self._compromises or not own:
            raise StorageError(
                f"This process has lost its lock, {path}, and another may be training there. It "
                "has stopped without writing more. Run the same command to go on."
            )


def _has_flock(folder: Path) -> bool:
    """Some Lustre and NFS mounts do not."""
    with tempfile.TemporaryFile(dir=folder, suffix=LOCK) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
