"""A trained ensemble, and the queries behind it."""

from arithjax.run.opening import load, train
from arithjax.run.run import PathLike, Run

__all__ = ["PathLike", "Run", "load", "train"]
