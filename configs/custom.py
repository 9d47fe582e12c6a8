"""A small model for your own task (--import=FILE). ar|mdm|encoder_decoder; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

VARIANTS = {
    "ar": {},
    "mdm": {"objective.name": "mdm"},
    "encoder_decoder": {"model": {"architecture": "encoder_decoder", "initializer": "xavier"}},
}
QUICK = {
    "seeds": (0, 1, 2, 3),
    "data": {"size": 2000, "held_out": 1000},
    "model": {"n_layers": 1, "d_model": 64, "n_heads": 4, "d_mlp": 256},
    "optimizer": {"learning_rate": 2e-3, "weight_decay": 0.5},
    "train": {"batch_size": 128, "steps": 4000},
    "checkpoint.per_decade": 2,
}
SCALES = {
    "quick": {},
    "tiny": {
        "seeds": (0, 1),
        "data": {"size": 128, "held_out": 200},
        "model": {"d_model": 16, "n_heads": 2, "d_mlp": 32},
        "train": {"batch_size": 32, "steps": 20},
        "eval": {"every": 10, "size": 32},
        "checkpoint.per_decade": 1,
    },
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    return make_config(QUICK, VARIANTS[variant], SCALES[scale])
