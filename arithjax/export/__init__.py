"""One seed's weights for other tools."""

from arithjax.export.hooked import hooked_transformer, to_hooked_transformer
from arithjax.export.weights import to_safetensors

__all__ = ["hooked_transformer", "to_hooked_transformer", "to_safetensors"]
