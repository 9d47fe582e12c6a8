"""Trains an ensemble, or goes on with one. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("train")
