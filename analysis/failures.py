"""Carry-state failures at one answer digit. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "failures")
