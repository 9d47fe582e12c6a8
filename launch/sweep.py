"""Trains a grid of settings. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("sweep")
