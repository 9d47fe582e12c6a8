"""Addition on 1 to 8 digits, tested to 16. coupled|abacus|learned|none|rotary; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

VARIANTS = {
    "coupled": {"model": {"positions": "coupled", "max_length": 20}},
    "abacus": {"model": {"positions": "abacus", "max_length": 20}, "task.digit_order": "lsd_first"},
    "learned": {"model.positions": "learned"},
    # One layer cannot find a digit's partner without ids.
    "none": {"model": {"positions": "none", "n_layers": 2}},
    "rotary": {"model": {"positions": "rotary", "n_layers": 2}},
}
QUICK = {
    "task": {"name": "variable_addition", "digits": 8, "test_digits": 16},
    "task.answer_order": "lsd_first",
    "seeds": (0, 1, 2, 3),
    "data": {"resample": "step", "held_out": 8000},
    # Wide heads, a low rate and no decay go furthest. With two heads, or an MLP of 64, more
    # seeds never learn to carry.
    "model": {"n_layers": 1, "d_model": 192, "n_heads": 4, "d_mlp": 256},
    "optimizer": {
        "learning_rate": 5e-4,
        "weight_decay": 0.0,
        "beta2": 0.95,
        "clip_norm": 1.0,
        "schedule": "cosine",
        "warmup_steps": 100,
    },
    "train": {"batch_size": 32, "steps": 2500},
    "eval": {"every": 500, "size": 128},
    "checkpoint.per_decade": 1,
}
SCALES = {
    "quick": {},
    "tiny": {
        "task": {"digits": 2, "test_digits": 4},
        "seeds": (0, 1),
        "data": {"size": 128, "held_out": 160},
        "model": {"d_model": 16, "n_heads": 2, "d_mlp": 32},
        "optimizer.warmup_steps": 4,
        "train": {"batch_size": 32, "steps": 20},
        "eval": {"every": 10, "size": 32},
    },
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    return make_config(QUICK, VARIANTS[variant], SCALES[scale])
