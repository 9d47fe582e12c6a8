"""The run directory. docs/run-format.md describes it."""

from arithjax.storage.directory import RunDirectory
from arithjax.storage.migrate import FORMAT

__all__ = ["FORMAT", "RunDirectory"]
