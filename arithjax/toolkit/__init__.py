"""What the shipped analyses and studies are made of. docs/toolkit.md describes it."""

from arithjax.lazy import attach

# __init__.pyi lists the public names.
__getattr__, __dir__, __all__ = attach(__name__, __file__)
