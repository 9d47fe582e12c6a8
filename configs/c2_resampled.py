"""The same addition, on a fresh set each epoch. ar|mdm; paper|quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import preset


def get_config(options: str = "") -> ConfigDict:
    return preset(f"c2:{options}", {"data.resample": "epoch"})
