"""A trained ensemble, and the queries behind it."""

from arithjax.run.run import PathLike, Run, load, train

__all__ = ["PathLike", "Run", "load", "train"]
