"""Retrain the MLP of init.run on resampled addition. ar|mdm; paper|quick|tiny."""

from ml_collections import ConfigDict

from arithjax.config import preset

FROZEN = ("embed", "layer_0.attention_norm", "layer_0.attention")


def get_config(options: str = "") -> ConfigDict:
    return preset(f"c2_resampled:{options}", {"init.copy": ("*",), "init.freeze": FROZEN})
