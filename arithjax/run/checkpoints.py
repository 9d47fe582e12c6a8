"""A run's weights: verified, read and uploaded once, and again only if their files change."""

import functools
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arithjax.config.fields import coerce
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.ensemble.sharding import Chunks
from arithjax.errors import InputError, StorageError
from arithjax.models.functions import Params
from arithjax.run.planning import sharding_for
from arithjax.storage import RunDirectory


class Weights:
    """Every seed's parameters, seed axis first."""

    def __init__(self, params: Params) -> None:
        self.params = params

    @functools.cached_property
    def finite(self) -> NDArray[np.bool_]:
        return trees.finite_seeds(self.params)

    @functools.cached_property
    def on_devices(self) -> Chunks:
        return sharding_for(len(self.finite)).spread(self.params)


class Checkpoints:
    def __init__(self, directory: RunDirectory, config: Config, shapes: Params) -> None:
        self._directory, self._config, self._shapes = directory, config, shapes
        self._snapshots = directory.checkpoints
        self._verified = functools.lru_cache(maxsize=64)(
            lambda step, _: self._snapshots.verify(step)
        )
        self._read = functools.lru_cache(maxsize=1)(self._read_anew)

    def choose(self, step: int | None) -> int:
        """The step that `step` stands for. Warns if None cannot be the run's last step."""
        if step is not None:
            if (number := coerce(step, int, "step")) not in (steps := self._snapshots.steps):
                raise InputError(f"There is no checkpoint at step {step}. Steps: {steps}.")
            return number
        newest, damage = self._snapshots.newest_intact(self._verify)
        path, total = self._directory.path, self._config.total_steps
        if newest is None:
            raise StorageError(damage or f"{path} has no checkpoint yet.")
        if damage or newest < total:
            why = damage or (
                f"{path} has no checkpoint at its last step, {total:,}: it is unfinished, or that "
                "was deleted."
            )
            warnings.warn(f"{why} Using the checkpoint at step {newest:,}.", stacklevel=4)
        return newest

    def weights(self, step: int) -> Weights:
        return self._read(step, self._snapshots.stamp(step))

    def _verify(self, step: int) -> str:
        return self._verified(step, self._snapshots.stamp(step))

    def _read_anew(self, step: int, stamp: Any) -> Weights:
        self._verified(step, stamp)
        params = self._snapshots.read_verified(step)
        trees.require_shapes(params, self._shapes, len(self._config.seeds), self._directory.path)
        return Weights(params)
