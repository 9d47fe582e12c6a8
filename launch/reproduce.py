"""Runs a paper's study and writes its report. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("reproduce")
