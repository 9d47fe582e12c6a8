"""The greatest common divisor, with the Collatz preset's model, variants and scales."""

from ml_collections import ConfigDict

from arithjax.config import preset


def get_config(options: str = "") -> ConfigDict:
    return preset(f"collatz:{options}", {"task.name": "gcd"})
