"""Typed settings, their checks, and presets. Nothing here imports jax."""

from arithjax.config.presets import choose, make_config, preset
from arithjax.config.schema import Config

__all__ = ["Config", "choose", "make_config", "preset"]
