"""Six-digit addition on one fixed set with at most two carries. ar|mdm; paper|quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

VARIANTS = {"ar": {"objective.name": "ar"}, "mdm": {"objective.name": "mdm"}}

# The paper names no optimizer or batch size: these settings are assumed (docs/papers.md).
PAPER = {
    "task": {"name": "addition", "base": 10, "digits": 6, "max_carries": 2},
    "seeds": tuple(range(30)),
    "data": {"size": 1600, "held_out": 7000},
    "model": {"n_layers": 1, "d_model": 256, "n_heads": 2, "d_mlp": 512},
    "optimizer": {"learning_rate": 1e-4, "weight_decay": 0.1, "beta1": 0.9, "beta2": 0.98},
    # With a full batch, an epoch is one step.
    "train": {"batch_size": "full", "epochs": 5000},
    "eval": {"every": 50},
}
SCALES = {
    "paper": {},
    "quick": {
        "seeds": (0, 1, 2, 3),
        "model": {"d_model": 64, "d_mlp": 256},
        "optimizer.learning_rate": 1e-3,
        # After 100, a seed that learns its carries slowly still decodes poorly left to right.
        "train": {"batch_size": 64, "epochs": 150},
        "eval.every": 250,
        "checkpoint.per_decade": 2,
    },
    "tiny": {
        "seeds": (0, 1),
        "data": {"size": 256, "held_out": 140},
        "model": {"d_model": 16, "d_mlp": 32},
        "optimizer.learning_rate": 3e-3,
        "train": {"batch_size": 64, "epochs": 5},
        "eval": {"every": 10, "size": 32},
        "checkpoint.per_decade": 1,
    },
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    return make_config(PAPER, VARIANTS[variant], SCALES[scale])
