"""Logistic probes by layer. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "probes")
