"""A whole config: its components, its other settings, and the rules between them."""

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from arithjax.config import evaluation
from arithjax.config.components import Component, settings_of
from arithjax.config.fields import bounded
from arithjax.config.groups import (
    MAX_CHECKPOINTS,
    MAX_SEED,
    MAX_SEEDS,
    MAX_SET_SIZE,
    MAX_STEPS,
    CheckpointConfig,
    DataConfig,
    EvalConfig,
    InitConfig,
    TrainConfig,
)
from arithjax.errors import InputError

if TYPE_CHECKING:
    from arithjax.models.model import Model
    from arithjax.objectives import Objective
    from arithjax.optimizers import Optimizer
    from arithjax.tasks.base import TokenTask
else:
    # Those modules import jax.
    Model = Objective = Optimizer = TokenTask = Component

# What a config has unless it names another.
DEFAULT_COMPONENTS = {"model": "transformer", "objective": "ar", "optimizer": "adamw"}


@dataclass(frozen=True, kw_only=True)
class Config:
    """All that decides a run's results."""

    task: TokenTask
    seeds: tuple[int, ...] = bounded((0,), 0, MAX_SEED)
    data: DataConfig = field(default_factory=DataConfig)
    model: Model
    objective: Objective
    optimizer: Optimizer
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    init: InitConfig = field(default_factory=InitConfig)

    def __post_init__(self) -> None:
        for broken, message in self._rules():
            if broken:
                raise InputError(message)

    def _rules(self) -> list[tuple[bool, str]]:
        train, data = self.train, self.data
        # Until its file has been read, a run's length in steps is unknown.
        steps = 0 if data.train_file and data.size == MAX_SET_SIZE else self.total_steps
        return [
            (not 0 < len(self.seeds) <= MAX_SEEDS, f"seeds must list 1 to {MAX_SEEDS:,} seeds."),
            (len(set(self.seeds)) < len(self.seeds), "seeds must not list a seed twice."),
            (
                bool(data.train_file) and data.distribution != "uniform",
                "data.distribution is for a task's own problems, not for data.train_file.",
            ),
            (
                data.split == "overlapping" and not data.test_file,
                "data.split=overlapping is only for data.test_file.",
            ),
            (
                (train.epochs is None) == (train.steps is None),
                "Set one of train.epochs and train.steps, and leave the other None.",
            ),
            (
                self.batch_size > self.data.size,
                f"train.batch_size ({train.batch_size}) must be at most "
                f"data.size ({self.data.size}).",
            ),
            (
                steps > MAX_STEPS,
                f"train.epochs must come to at most {MAX_STEPS:,} steps.",
            ),
            (
                steps // (self.checkpoint.every or MAX_STEPS) > MAX_CHECKPOINTS,
                f"checkpoint.every must give at most {MAX_CHECKPOINTS:,} checkpoints.",
            ),
        ]

    @property
    def batch_size(self) -> int:
        return self.data.size if self.train.batch_size == "full" else self.train.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """Whole batches in the training set; which problems are left over changes each epoch."""
        return self.data.size // self.batch_size

    @property
    def total_steps(self) -> int:
        return self.train.steps or (self.train.epochs or 0) * self.steps_per_epoch

    @property
    def eval_every(self) -> int:
        return self.eval.every or evaluation.default_every(self)

    @property
    def eval_size(self) -> int:
        return self.eval.size or evaluation.default_size(self)

    def to_dict(self) -> dict[str, Any]:
        components = {k: settings_of(v) for k, v in vars(self).items() if isinstance(v, Component)}
        values = dataclasses.asdict(self) | components
        if self.data.train_fraction is not None:
            # So that they follow the task, if this is the start of another config.
            values["data"] |= {"size": None, "held_out": None}
        if self.data.train_file or self.data.test_file:
            sizes = "size", "held_out"
            values["data"] |= {name: None for name in sizes if values["data"][name] == MAX_SET_SIZE}
        return values
