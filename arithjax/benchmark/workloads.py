"""The training steps that are timed, and compiled for a GPU."""

from typing import Any, NamedTuple

from arithjax.benchmark.own_mlp import OwnMlp
from arithjax.benchmark.own_sampler import OwnSampler
from arithjax.config import Config, preset, resolve


class Workload(NamedTuple):
    """A training config to time. A CPU runs it at `cpu_scale`, in timed rounds of `steps` steps.
    An accelerator runs it at `accelerator_scale`."""

    preset: str
    cpu_scale: str
    steps: int
    overrides: dict[str, Any] | None = None
    accelerator_scale: str = "paper"

    def config(self, scale: str, precision: str, seeds: int | None = None) -> Config:
        # Speed does not depend on the weights, so none are copied from another run.
        settings: dict[str, Any] = {"init.copy": (), "train.precision": precision}
        settings |= (self.overrides or {}) | ({"seeds": tuple(range(seeds))} if seeds else {})
        return resolve(preset(f"{self.preset},{scale}", settings))


_BATCH_64: dict[str, Any] = {"train.batch_size": 64}
_FULL_BATCH: dict[str, Any] = {"train.batch_size": "full"}
_FOUR_SEEDS: dict[str, Any] = {"seeds": (0, 1, 2, 3)}
_TWO_LAYERS = _BATCH_64 | _FOUR_SEEDS | {"model.n_layers": 2}
_LONG = _TWO_LAYERS | {"task.digits": 10, "model.d_model": 128, "model.n_heads": 4}
_LOOPED = _BATCH_64 | _FOUR_SEEDS | {"model": {"loops": 2, "norm_type": "rms", "gated_mlp": True}}
_OWN_SAMPLER = {"task.name": OwnSampler.name, "data.stream": True}
WORKLOADS = {
    "ar": Workload("c2:ar", "paper", 25, _BATCH_64),
    "mdm": Workload("c2:mdm", "paper", 25, _BATCH_64),
    "ar_full": Workload("c2:ar", "paper", 2, _FULL_BATCH),
    "mdm_full": Workload("c2:mdm", "paper", 2, _FULL_BATCH),
    "retrain": Workload("retrain:ar", "paper", 25, _BATCH_64),
    "collatz": Workload("collatz:scratch", "quick", 100),
    "frozen_encoder": Workload("collatz:random_encoder", "quick", 100),
    "mod_1": Workload("grokking:ar", "paper", 10),
    "mod_2": Workload("grokking:ar", "paper", 25, _TWO_LAYERS | {"train.batch_size": 512}),
    "deep": Workload("c2:ar", "paper", 10, _TWO_LAYERS),
    "long": Workload("c2:ar", "paper", 10, _LONG),
    "long_rotary": Workload(
        "c2:ar", "paper", 10, _LONG | {"model.activation": "gelu", "model.positions": "rotary"}
    ),
    "own_mlp": Workload("c2:ar", "quick", 200, _BATCH_64 | {"model.name": OwnMlp.name}),
    "looped": Workload("c2:ar", "paper", 10, _LOOPED),
    "sorting": Workload("sorting:ar", "quick", 100, accelerator_scale="quick"),
    "own_sampler": Workload("sorting:ar", "quick", 100, _OWN_SAMPLER, accelerator_scale="quick"),
}
