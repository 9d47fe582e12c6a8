"""Every setting, with its type, default and limits. docs/configuration.md describes them."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from arithjax.config.components import Component, settings_of
from arithjax.config.fields import bounded
from arithjax.errors import InputError

if TYPE_CHECKING:
    from arithjax.models.model import Model
    from arithjax.objectives import Objective
    from arithjax.optimizers import Optimizer
    from arithjax.tasks import Task
else:
    # Those modules import this one, and jax.
    Model = Objective = Optimizer = Task = Component

MAX_SEED = 2**31 - 1
MAX_SEEDS = 10_000
MAX_STEPS = 10**9
MAX_SET_SIZE = 1_000_000
MAX_CHECKPOINTS = 100_000

PrecisionName = Literal["float32", "tf32", "bfloat16"]


class TaskConfig(Component):
    """What all tasks share. `arithjax.Task` extends it, and each task adds its own fields."""

    kind = "task"

    base: int = bounded(10, 2, 1024)
    digit_order: Literal["msd_first", "lsd_first"] = "msd_first"
    answer_order: Literal["msd_first", "lsd_first"] | None = None


@dataclass(frozen=True)
class DataConfig:
    """Beside a file, a size of MAX_SET_SIZE stands for all that there are."""

    size: int = bounded(1600, 1, MAX_SET_SIZE)
    held_out: int = bounded(7000, 1, MAX_SET_SIZE)
    train_fraction: float | None = None
    train_file: str | None = None
    test_file: str | None = None
    resample: Literal["never", "epoch", "step"] = "never"
    stream: bool | None = None
    distribution: str = "uniform"
    split: Literal["disjoint", "independent", "overlapping"] = "disjoint"
    seed: int | None = bounded(None, 0, MAX_SEED)


@dataclass(frozen=True)
class StackShape:
    n_layers: int
    d_model: int
    n_heads: int
    d_mlp: int


@dataclass(frozen=True)
class DecoderConfig:
    """The decoder's shape, where it differs from the encoder's."""

    n_layers: int | None = bounded(None, 1, 64)
    d_model: int | None = bounded(None, 2, 8192)
    n_heads: int | None = bounded(None, 1, 256)
    d_mlp: int | None = bounded(None, 0, 65536)


class ModelConfig(Component):
    kind = "model"

    init_scale: float = bounded(1.0, 0, 1e6)


class TransformerConfig(ModelConfig):
    architecture: Literal["single_stack", "encoder_decoder"] = "single_stack"
    n_layers: int = bounded(1, 1, 64)
    d_model: int = bounded(256, 2, 8192)
    n_heads: int = bounded(2, 1, 256)
    d_mlp: int = bounded(512, 0, 65536)
    decoder: DecoderConfig = DecoderConfig()
    activation: Literal["relu", "gelu", "silu"] = "relu"
    norm: Literal["pre", "post", "none"] = "pre"
    positions: Literal["learned", "sinusoidal", "rotary", "none", "coupled", "abacus"] = "learned"
    max_length: int | None = bounded(None, 1, 4096)
    eoi_at_start: bool = False
    initializer: Literal["transformer_lens", "xavier"] = "transformer_lens"

    def __post_init__(self) -> None:
        for prefix, shape in ("model", self.shape), ("model.decoder", self.decoder_shape):
            if shape.d_model % shape.n_heads:
                raise InputError(
                    f"{prefix}.n_heads ({shape.n_heads}) must divide "
                    f"{prefix}.d_model ({shape.d_model})."
                )
            if self.positions == "rotary" and shape.d_model // shape.n_heads % 2:
                raise InputError(
                    f"model.positions=rotary turns pairs of channels, so {prefix}.d_model / "
                    f"{prefix}.n_heads must be even."
                )
        if self.architecture == "single_stack" and self.decoder != DecoderConfig():
            raise InputError("model.decoder is only for model.architecture=encoder_decoder.")
        if self.architecture != "single_stack" and self.takes_ids:
            raise InputError(f"model.positions={self.positions} needs a single_stack architecture.")

    @property
    def takes_ids(self) -> bool:
        """Whether the task supplies the position ids."""
        return self.positions in ("coupled", "abacus")

    @property
    def shape(self) -> StackShape:
        """The single stack's shape, or the encoder's."""
        return StackShape(self.n_layers, self.d_model, self.n_heads, self.d_mlp)

    @property
    def decoder_shape(self) -> StackShape:
        given = {name: size for name, size in vars(self.decoder).items() if size is not None}
        return dataclasses.replace(self.shape, **given)


class ObjectiveConfig(Component):
    kind = "objective"

    tokens_per_step: int = bounded(1, 1, 4096)


class PaperObjectiveConfig(ObjectiveConfig):
    """The settings of `ar` and `mdm`."""

    loss_span: Literal["answer", "sequence"] = "answer"
    masking: Literal["count", "independent", "independent_unweighted"] = "count"


class OptimizerConfig(Component):
    kind = "optimizer"

    learning_rate: float = bounded(1e-4, 0, 1e30)
    weight_decay: float = bounded(0.1, 0, 1000)
    clip_norm: float | None = bounded(None, 1e-9, 1e30)
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: int = bounded(0, 0, MAX_STEPS)
    grokfast: float = bounded(0.0, 0, 1e6)
    orthogonal_gradient: bool = False
    fixed_norm: bool = False


class AdamConfig(OptimizerConfig):
    beta1: float = bounded(0.9, 0, 0.999999)
    beta2: float = bounded(0.98, 0, 0.999999)
    eps: float = bounded(1e-8, 1e-30, 1)


# What a config has unless it names another, and that one's settings.
DEFAULT_COMPONENTS: dict[str, tuple[str, Any]] = {
    "model": ("transformer", TransformerConfig),
    "objective": ("ar", PaperObjectiveConfig),
    "optimizer": ("adamw", AdamConfig),
}


@dataclass(frozen=True)
class TrainConfig:
    batch_size: int | Literal["full"] = bounded(64, 1, MAX_SET_SIZE)
    epochs: int | None = bounded(None, 1, MAX_STEPS)
    steps: int | None = bounded(None, 1, MAX_STEPS)
    precision: PrecisionName = "float32"
    fast_path: bool = True


@dataclass(frozen=True)
class EvalConfig:
    every: int = bounded(250, 1, MAX_STEPS)
    size: int = bounded(512, 1, MAX_SET_SIZE)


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


@dataclass(frozen=True, kw_only=True)
class Config:
    """All that decides a run's results."""

    task: Task
    seeds: tuple[int, ...] = bounded((0,), 0, MAX_SEED)
    data: DataConfig = DataConfig()
    model: Model
    objective: Objective
    optimizer: Optimizer
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    init: InitConfig = InitConfig()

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
