"""A trained ensemble, and the queries behind it."""

from arithjax.run.merging import merge
from arithjax.run.run import PathLike, Run, load, train

__all__ = ["PathLike", "Run", "load", "merge", "train"]
