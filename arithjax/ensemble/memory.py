"""How much memory a program may plan to take on a device."""

import math
import os
from typing import Any

from arithjax import host

# The rest is left for what XLA's count leaves out, and for other programs that grow.
_USABLE_SHARE = 0.7
# An accelerator that does not tell its size is taken to have this many bytes.
_UNKNOWN_SIZE = 8e9
_MIB = 2**20


def usable_on_host() -> float:
    """Returns the bytes that all of a CPU's cores may take together."""
    return _USABLE_SHARE * host.free_bytes()


def usable_on(accelerator: Any) -> float:
    """Returns the bytes that may be taken of what neither JAX nor another process holds."""
    stats = accelerator.memory_stats() or {}
    in_use = stats.get("bytes_in_use", 0)
    limit = stats.get("bytes_limit", _UNKNOWN_SIZE)
    # JAX's limit ignores other processes. Its pool is memory that it has taken, and can use again.
    reachable = stats.get("pool_bytes", in_use) + _free_on_card(accelerator)
    return _USABLE_SHARE * (min(limit, reachable) - in_use)


def _free_on_card(device: Any) -> float:
    """Returns the bytes that NVIDIA's driver reports as free, or infinity if it does not tell."""
    if device.platform != "gpu":
        return math.inf
    card = str(device.local_hardware_id)
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        card = visible.split(",")[device.local_hardware_id].strip()
    query = "--query-gpu=memory.free", "--format=csv,noheader,nounits"
    mebibytes = host.nvidia_smi(*query, f"--id={card}").strip()
    return int(mebibytes) * _MIB if mebibytes.isdigit() else math.inf
