"""Exact match by decoder and feature. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "accuracy")
