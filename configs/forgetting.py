"""Two-digit addition, and then subtraction alone. ar|mdm; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, make_config

SCALES = {
    "quick": {"task.switch": 2000, "train.steps": 4000, "eval.every": 50},
    "tiny": {"task.switch": 10},
}


def get_config(options: str = "") -> ConfigDict:
    objective, scale = choose(options, ("ar", "mdm"), SCALES)
    # A falling rate would protect the first task.
    own = {"task.name": "addition_then_subtraction", "optimizer.schedule": "constant"}
    return make_config(f"sorting:{objective},{scale}", own, SCALES[scale])
