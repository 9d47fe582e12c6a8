"""Sorting eight digits, with fresh problems at each step. ar|mdm; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

VARIANTS = {"ar": {"objective.name": "ar"}, "mdm": {"objective.name": "mdm"}}
QUICK = {
    "task.name": "sorting",
    "seeds": (0, 1, 2, 3),
    "data": {"resample": "step", "held_out": 1000},
    "model": {"n_layers": 2, "d_model": 64, "n_heads": 4, "d_mlp": 256},
    "optimizer": {
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "clip_norm": 1.0,
        "schedule": "cosine",
        "warmup_steps": 100,
    },
    "train": {"batch_size": 64, "steps": 1500},
    "eval": {"every": 50, "size": 256},
    "checkpoint.per_decade": 1,
}
SCALES = {
    "quick": {},
    "tiny": {
        "seeds": (0, 1),
        "data": {"size": 128, "held_out": 200},
        "model": {"n_layers": 1, "d_model": 16, "n_heads": 2, "d_mlp": 32},
        "optimizer.warmup_steps": 4,
        "train": {"batch_size": 32, "steps": 20},
        "eval": {"every": 10, "size": 32},
    },
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    return make_config(QUICK, VARIANTS[variant], SCALES[scale])
