"""How much disk a run needs."""

import shutil
from pathlib import Path
from typing import Any

import jax

from arithjax.config.schema import Config
from arithjax.errors import StorageError
from arithjax.training.capacity import readable_size, saved_shapes, size_in_bytes
from arithjax.training.step import Trainer

# A snapshot is some twenty files and folders of whole blocks, with metadata for each array.
_SNAPSHOT_BYTES, _LEAF_BYTES, _LOGGED_BYTES = 100_000, 2_000, 250


def disk_bytes(trainer: Trainer, config: Config, checkpoints: int) -> int:
    """The most that is still to be written: two resume states are kept while a third is saved."""

    def snapshot(tree: Any) -> int:
        overhead = _SNAPSHOT_BYTES + _LEAF_BYTES * len(jax.tree.leaves(tree))
        return len(config.seeds) * size_in_bytes(tree) + overhead

    log = len(config.seeds) * _LOGGED_BYTES * (config.total_steps // config.eval.every + 2)
    return (
        checkpoints * snapshot(trainer.network.shapes) + 3 * snapshot(saved_shapes(trainer)) + log
    )


def require_disk(path: Path, needed: int) -> None:
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if (short := needed - shutil.disk_usage(existing).free) > 0:
        raise StorageError(
            f"{path} needs about {readable_size(needed)} of disk, which is {readable_size(short)} "
            "more than is free. Free some, or lower checkpoint.per_decade."
        )
