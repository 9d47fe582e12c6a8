"""One Collatz step. scratch, or an intervention on it; paper|quick|delayed|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

# Those that copy need --config.init.run=DIR, a finished scratch run.
VARIANTS = {
    "scratch": {},
    "encoder_transplant": {"init": {"copy": ("encoder",), "freeze": ("encoder",)}},
    "decoder_transplant": {"init": {"copy": ("decoder",), "freeze": ("decoder",)}},
    # The paper rewinds to step 2,000 of 200,000.
    "decoder_rewind": {"init": {"copy": ("encoder", "decoder@1%"), "freeze": ("encoder",)}},
    "random_encoder": {"init": {"freeze": ("encoder",)}},
}

PAPER = {
    "task": {"name": "collatz", "base": 8},
    "seeds": (0, 1, 2, 3),
    "data": {"size": 1000, "held_out": 5000},
    "model": {
        "architecture": "encoder_decoder",
        "n_layers": 6,
        "d_model": 256,
        "n_heads": 8,
        "d_mlp": 1024,
        "max_length": 64,
        "initializer": "xavier",
    },
    "optimizer": {
        "learning_rate": 1e-4,
        "weight_decay": 0.01,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-9,
        "clip_norm": 5.0,
        "schedule": "cosine",
        "warmup_steps": 4000,
    },
    "train": {"batch_size": 512, "steps": 200_000},
    "eval": {"every": 1000, "size": 1000},
    "checkpoint.every": 10_000,
}
QUICK = {
    "seeds": (0, 1),
    "model": {"n_layers": 1, "d_model": 64, "n_heads": 4, "d_mlp": 256},
    "optimizer": {"learning_rate": 3e-3, "weight_decay": 1.0, "warmup_steps": 200},
    "train": {"batch_size": 128, "steps": 4000},
    "eval": {"every": 100, "size": 500},
    "checkpoint": {"per_decade": 0, "every": 1000, "steps": (40, 200, 500)},
}
SCALES = {
    "paper": [],
    "quick": [QUICK],
    # A tenth of the learning rate: the training set is fitted long before held-out problems are.
    "delayed": [
        QUICK,
        {
            "optimizer.learning_rate": 3e-4,
            "train.steps": 12_000,
            "checkpoint.steps": (50, 120, 250, 500),
        },
    ],
    "tiny": [
        QUICK,
        {
            "data": {"size": 128, "held_out": 200},
            "model": {"d_model": 16, "n_heads": 2, "d_mlp": 32},
            "optimizer.warmup_steps": 4,
            "train": {"batch_size": 32, "steps": 20},
            "eval": {"every": 10, "size": 32},
            "checkpoint": {"every": 10, "steps": (1,)},
        },
    ],
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    return make_config(PAPER, VARIANTS[variant], *SCALES[scale])
