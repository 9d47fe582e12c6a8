"""Participation ratio, and the cosine between checkpoints. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "representation")
