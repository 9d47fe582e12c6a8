"""Addition modulo 113, the standard grokking case. ar|mdm; paper|quick|tiny."""

from ml_collections import ConfigDict, FieldReference

from arithjax.config import choose, make_config

VARIANTS = {"ar": {}, "mdm": {"objective.name": "mdm"}}

# The size and the optimizer of Nanda et al. (2023), with this library's layer norms and format.
PAPER = {
    "seeds": (0, 1, 2, 3),
    "data": {"size": 3830, "held_out": 113**2 - 3830},
    "model": {"n_layers": 1, "d_model": 128, "n_heads": 4, "d_mlp": 512},
    "optimizer": {"learning_rate": 1e-3, "weight_decay": 1.0, "beta2": 0.98},
    "train": {"batch_size": 3830, "steps": 40_000},
    "eval": {"every": 100, "size": 1000},
}
SCALES = {
    "paper": {},
    "quick": {
        "model": {"d_model": 64, "d_mlp": 256},
        "train": {"batch_size": 512, "steps": 8000},
    },
    "tiny": {
        "seeds": (0, 1),
        "model": {"d_model": 16, "d_mlp": 32},
        "train": {"batch_size": 64, "steps": 20},
        "eval": {"every": 10, "size": 32},
        "checkpoint.per_decade": 1,
    },
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    # The base follows the modulus, so that a residue is one token.
    modulus = FieldReference(113)
    task = {"name": "modular_addition", "modulus": modulus, "base": modulus.identity()}
    return make_config({"task": task}, PAPER, VARIANTS[variant], SCALES[scale])
