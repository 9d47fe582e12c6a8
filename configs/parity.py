"""The parity of a secret 10 of 30 bits. direct|scratchpad; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, preset


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, ("direct", "scratchpad"), ("quick", "tiny"))
    task = {"name": "parity", "use_scratchpad": variant == "scratchpad"}
    return preset(f"sorting:{scale}", {"task": task})
