"""What this process may use: cores and memory, under any container's limits, and NVIDIA's cards."""

import contextlib
import subprocess
from pathlib import Path

import joblib
import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller: cgroup v2 names none, and v1 has a tree for each.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
_PATIENCE_SECONDS = 10


def cpu_count() -> int:
    """Counts both CPU affinity and a container's quota."""
    return int(joblib.cpu_count())


def free_bytes() -> int:
    """What this process can still take, of the host's memory and of its own limit."""
    below_limit = memory_bytes() - psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, below_limit)


def memory_bytes() -> int:
    """The host's memory, or the tightest limit of this process's cgroup and those above it."""
    limits = [psutil.virtual_memory().total]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents) if controller in _LIMIT_FILES else ():
            file = _CGROUPS / controller / folder.relative_to("/") / _LIMIT_FILES[controller]
            # A group without a limit has no such file, or "max" in it.
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(file.read_text()))
    return min(limits)


def nvidia_smi(*arguments: str) -> str:
    """Returns what NVIDIA's tool prints, or nothing if it is missing, fails or hangs."""
    try:
        return subprocess.check_output(
            ["nvidia-smi", *arguments],
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
