"""The path to a goal, in a star of two arms. ar|mdm|teacherless; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

# Each has the best of the same four recipes (docs/results/sequences.md).
VARIANTS = {
    "ar": {"objective.name": "ar", "model.positions": "learned"},
    "mdm": {"objective.name": "mdm", "model.positions": "rotary"},
    "teacherless": {"objective.name": "teacherless", "model.positions": "rotary"},
}
SCALES = {
    "quick": {
        "model": {"n_layers": 3, "d_mlp": 64},
        "optimizer.learning_rate": 3e-3,
        "train.steps": 10_000,
        "eval.every": 250,
    },
    "tiny": {},
}


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, VARIANTS, SCALES)
    return make_config(
        f"sorting:{scale}", {"task.name": "path_star"}, VARIANTS[variant], SCALES[scale]
    )
