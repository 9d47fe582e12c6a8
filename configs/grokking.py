"""Modular arithmetic as Nanda et al. (2023) train it. ar; paper|quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

PAPER = {
    "task": {"name": "modular", "modulus": 113, "operation": "addition"},
    "seeds": (0, 1, 2, 3),
    "data.train_fraction": 0.3,
    "model": {
        "n_layers": 1,
        "d_model": 128,
        "n_heads": 4,
        "d_mlp": 512,
        "norm": "none",
        # Weights of deviation 1 / sqrt(d_model).
        "init_scale": 1.25,
    },
    "optimizer": {"learning_rate": 1e-3, "weight_decay": 1.0, "beta2": 0.98, "warmup_steps": 10},
    "train": {"batch_size": "full", "steps": 40_000},
    "eval": {"every": 100, "size": 2000},
    "checkpoint.every": 1000,
}
SCALES = {
    "paper": {},
    "quick": {
        "seeds": (0, 1),
        "task.modulus": 53,
        "data.train_fraction": 0.5,
        "model": {"d_model": 64, "d_mlp": 256},
        "optimizer.learning_rate": 3e-3,
        "train.steps": 3000,
        "eval.every": 20,
        "checkpoint.every": 200,
    },
    "tiny": {
        "seeds": (0, 1),
        "task.modulus": 17,
        "model": {"d_model": 16, "d_mlp": 32},
        "train.steps": 20,
        "eval": {"every": 10, "size": 32},
        "checkpoint.per_decade": 1,
    },
}


def get_config(options: str = "") -> ConfigDict:
    _, scale = choose(options, ["ar"], SCALES)
    return make_config(PAPER, SCALES[scale])
