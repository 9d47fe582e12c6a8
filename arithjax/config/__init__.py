"""Typed settings, their checks, presets, and the registry of components."""

from arithjax.config.presets import choose, make_config, preset, resolve
from arithjax.config.schema import Config

__all__ = ["Config", "choose", "make_config", "preset", "resolve"]
