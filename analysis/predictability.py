"""Local predictability of each Collatz branch. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "predictability")
