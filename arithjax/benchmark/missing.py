"""Names the dependencies that this Python lacks, for `make gpu-check`. It needs none itself."""

import importlib.util
import sys

# Each distribution in pyproject.toml, and a module of it.
DEPENDENCIES = {
    "absl-py": "absl",
    "filelock": "filelock",
    "flax": "flax",
    "jax": "jax",
    "jaxtyping": "jaxtyping",
    "jinja2": "jinja2",
    "joblib": "joblib",
    "lazy-loader": "lazy_loader",
    "matplotlib": "matplotlib",
    "ml-collections": "ml_collections",
    "numpy": "numpy",
    "optax": "optax",
    "orbax-checkpoint": "orbax",
    "pandas": "pandas",
    "psutil": "psutil",
    "pyyaml": "yaml",
    "safetensors": "safetensors",
    "scikit-learn": "sklearn",
    "scipy": "scipy",
    "threadpoolctl": "threadpoolctl",
    "tqdm": "tqdm",
}

if __name__ == "__main__":
    lacking = {name: x for name, x in DEPENDENCIES.items() if not importlib.util.find_spec(x)}
    if lacking:
        sys.exit(
            f"error: {sys.executable} cannot import {', '.join(lacking.values())}. Run `make "
            f"install-cuda`, or pip install {' '.join(lacking)}; without a network, put their "
            "wheels on PYTHONPATH."
        )
