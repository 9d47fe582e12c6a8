"""The path to a goal, in a star of two arms. ar|mdm|teacherless; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

SCALES = {
    "quick": {
        # With learned positions, MDM seldom learns to look an edge up.
        "model": {"n_layers": 3, "d_mlp": 64, "positions": "rotary"},
        "optimizer.learning_rate": 3e-3,
        "train.steps": 10_000,
        "eval.every": 250,
    },
    "tiny": {},
}


def get_config(options: str = "") -> ConfigDict:
    objective, scale = choose(options, ("ar", "mdm", "teacherless"), SCALES)
    own = {"task.name": "path_star", "objective.name": objective}
    return make_config(f"sorting:{scale}", own, SCALES[scale])
