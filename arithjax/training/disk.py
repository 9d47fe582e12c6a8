"""How much disk runs need."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from arithjax.config.schema import Config
from arithjax.errors import StorageError
from arithjax.training.capacity import readable_size, saved_shapes, size_in_bytes
from arithjax.training.step import Trainer
from arithjax.training.writer import checkpoint_steps

# A snapshot is some twenty files and folders of whole blocks, with metadata for each array.
_SNAPSHOT_BYTES, _LEAF_BYTES, _LOGGED_BYTES = 100_000, 2_000, 250


class DiskNeed(NamedTuple):
    """The bytes that a run has still to write.

    Attributes:
      kept: its checkpoints, its log and its last resume state.
      temporary: the two earlier resume states that stay while a third is saved.
    """

    kept: int
    temporary: int


def disk_need(trainer: Trainer, config: Config, start: int) -> DiskNeed:
    """Returns what a run needs to go from step `start` to its end."""

    def snapshot(tree: Any) -> int:
        overhead = _SNAPSHOT_BYTES + _LEAF_BYTES * len(jax.tree.leaves(tree))
        return len(config.seeds) * size_in_bytes(tree) + overhead

    checkpoints = 1 + sum(step > start for step in checkpoint_steps(config))
    state = snapshot(saved_shapes(trainer))
    log = len(config.seeds) * _LOGGED_BYTES * (config.total_steps // config.eval_every + 2)
    return DiskNeed(checkpoints * snapshot(trainer.network.shapes) + state + log, 2 * state)


def peak_bytes(groups: Sequence[Sequence[DiskNeed]]) -> int:
    """Returns the most that is needed when the groups take turns, and a group trains together."""
    kept = sum(need.kept for group in groups for need in group)
    return kept + max((sum(need.temporary for need in group) for group in groups), default=0)


def require_disk(path: Path, needed: int, remedy: str) -> None:
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if (short := needed - shutil.disk_usage(existing).free) > 0:
        raise StorageError(
            f"{path} needs about {readable_size(needed)} of disk, which is {readable_size(short)} "
            f"more than is free. {remedy}"
        )
