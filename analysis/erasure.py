"""Accuracy once a probe's direction is projected out. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "erasure")
