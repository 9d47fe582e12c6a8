"""The product of 12 elements of S3. direct|scratchpad; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import choose, preset


def get_config(options: str = "") -> ConfigDict:
    variant, scale = choose(options, ("direct", "scratchpad"), ("quick", "tiny"))
    task = {"name": "group_words", "use_scratchpad": variant == "scratchpad"}
    return preset(f"sorting:{scale}", {"task": task})
