"""The run directory. docs/run-format.md describes it."""

from arithjax.storage.directory import FORMAT, RunDirectory

__all__ = ["FORMAT", "RunDirectory"]
