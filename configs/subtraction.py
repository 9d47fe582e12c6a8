"""Three-digit subtraction. ar|mdm|encoder_decoder; quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import preset


def get_config(options: str = "") -> ConfigDict:
    return preset(f"custom:{options}", {"task.name": "subtraction"})
