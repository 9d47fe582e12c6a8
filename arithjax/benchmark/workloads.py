"""The training steps that are timed, and compiled for a GPU."""

from typing import Any, NamedTuple

from arithjax.benchmark.long_task import LongTask
from arithjax.benchmark.own_mlp import OwnMlp
from arithjax.benchmark.own_sampler import OwnSampler
from arithjax.config import Config, preset, resolve


class Workload(NamedTuple):
    """A training config to time. A CPU runs it at `cpu_scale`, in timed rounds of `steps` steps.
    An accelerator runs it at `accelerator_scale`. At the tiny scale, any `tiny_overrides` take the
    place of `overrides`."""

    preset: str
    cpu_scale: str
    steps: int
    overrides: dict[str, Any] | None = None
    accelerator_scale: str = "paper"
    tiny_overrides: dict[str, Any] | None = None

    def overrides_at(self, scale: str) -> dict[str, Any]:
        if scale == "tiny" and self.tiny_overrides:
            return self.tiny_overrides
        return self.overrides or {}

    def config(
        self,
        scale: str,
        precision: str,
        seeds: int | None = None,
        changes: dict[str, Any] | None = None,
    ) -> Config:
        """The resolved config, with `changes` laid over the workload's own settings."""
        # Speed does not depend on the weights, so none are copied from another run.
        settings: dict[str, Any] = {"init.copy": (), "train.precision": precision}
        settings |= self.overrides_at(scale) | (changes or {})
        if seeds:
            settings["seeds"] = tuple(range(seeds))
        return resolve(preset(f"{self.preset},{scale}", settings))

    def checked_scale(self, scale: str) -> str:
        """The scale that stands for the GPU check's, which is "paper" or "tiny"."""
        return "tiny" if scale == "tiny" else self.accelerator_scale


class Shape(NamedTuple):
    """The sizes of a `LongTask`, and of a model with four heads and an MLP of four widths."""

    prompt: int
    answer: int
    vocabulary: int
    layers: int
    width: int
    batch: int
    padded: bool = False

    def overrides(self) -> dict[str, Any]:
        task = {
            "name": LongTask.name,
            "prompt_length": self.prompt,
            "answer_length": self.answer,
            "vocabulary_size": self.vocabulary,
            "shortest_prompt": self.prompt // 4 if self.padded else None,
        }
        model = {
            "n_layers": self.layers,
            "d_model": self.width,
            "n_heads": 4,
            "d_mlp": 4 * self.width,
        }
        return {"task": task, "model": model, "train.batch_size": self.batch}

    def workload(self, objective: str, steps: int) -> Workload:
        """The preset for a user's task, which leaves evaluation at its defaults."""
        tiny = Shape(12, 5, 20, layers=2, width=16, batch=8, padded=self.padded)
        return Workload(
            f"custom:{objective}", "quick", steps, self.overrides(), "quick", tiny.overrides()
        )


SHAPES = {
    "s": Shape(prompt=64, answer=32, vocabulary=500, layers=2, width=64, batch=64),
    "m": Shape(prompt=64, answer=32, vocabulary=2000, layers=4, width=128, batch=32),
    "l": Shape(prompt=256, answer=81, vocabulary=500, layers=2, width=64, batch=32),
    "xl": Shape(prompt=256, answer=81, vocabulary=2000, layers=4, width=128, batch=16),
}
_PADDED = Shape(prompt=200, answer=32, vocabulary=500, layers=2, width=64, batch=32, padded=True)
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
    "shape_s": SHAPES["s"].workload("ar", 8),
    "shape_m": SHAPES["m"].workload("ar", 3),
    "shape_l": SHAPES["l"].workload("ar", 3),
    "shape_xl": SHAPES["xl"].workload("ar", 2),
    "padded_mdm": _PADDED.workload("mdm", 4),
}
