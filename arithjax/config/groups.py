"""The settings that belong to no component. docs/configuration.md describes them."""

from dataclasses import dataclass
from typing import Literal

from arithjax.config.fields import bounded, implied
from arithjax.errors import InputError

MAX_SEED = 2**31 - 1
MAX_SEEDS = 10_000
MAX_STEPS = 10**9
MAX_SET_SIZE = 1_000_000
MAX_CHECKPOINTS = 100_000

PrecisionName = Literal["float32", "tf32", "bfloat16"]


@dataclass(frozen=True)
class DataConfig:
    """Beside a file, a size of MAX_SET_SIZE stands for all that there are."""

    size: int = bounded(1600, 1, MAX_SET_SIZE)
    held_out: int = bounded(7000, 1, MAX_SET_SIZE)
    train_fraction: float | None = implied(None)
    train_file: str | None = implied(None)
    test_file: str | None = implied(None)
    resample: Literal["never", "epoch", "step"] = "never"
    stream: bool | None = implied(None)
    distribution: str = "uniform"
    split: Literal["disjoint", "independent", "overlapping"] = "disjoint"
    seed: int | None = bounded(None, 0, MAX_SEED)


@dataclass(frozen=True)
class TrainConfig:
    batch_size: int | Literal["full"] = bounded(64, 1, MAX_SET_SIZE)
    epochs: int | None = bounded(None, 1, MAX_STEPS)
    steps: int | None = bounded(None, 1, MAX_STEPS)
    precision: PrecisionName = "float32"
    fast_path: bool = True


@dataclass(frozen=True)
class EvalConfig:
    """None leaves a value to the cost of an evaluation. A stored run has both as numbers."""

    every: int | None = bounded(None, 1, MAX_STEPS)
    size: int | None = bounded(None, 1, MAX_SET_SIZE)
    metrics: tuple[str, ...] = implied(())


@dataclass(frozen=True)
class CheckpointConfig:
    per_decade: int = bounded(3, 0, 100)
    every: int | None = bounded(None, 1, MAX_STEPS)
    steps: tuple[int, ...] = bounded((), 0, MAX_STEPS)


@dataclass(frozen=True)
class InitConfig:
    seed: int | None = bounded(None, 0, MAX_SEED)
    run: str | None = None
    copy: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.copy and self.run is None:
            raise InputError("init.run must name the run to copy from: --config.init.run=DIR.")
        if self.run is not None and not self.copy:
            raise InputError("init.run is set, but init.copy names nothing to copy ('*' is all).")
