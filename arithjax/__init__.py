"""Train seed ensembles of small transformers on arithmetic, and analyse them."""

from arithjax.lazy import attach

__version__ = "0.1.0"

# __init__.pyi lists the public names.
__getattr__, __dir__, __all__ = attach(__name__, __file__)
