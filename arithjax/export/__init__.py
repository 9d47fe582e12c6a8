"""Weights for other tools, and from them."""

from arithjax.export.hooked import from_hooked_transformer, lens_settings, to_hooked_transformer
from arithjax.export.importing import from_params
from arithjax.export.weights import to_safetensors

__all__ = [
    "from_hooked_transformer",
    "from_params",
    "lens_settings",
    "to_hooked_transformer",
    "to_safetensors",
]
