"""Steps to reach an accuracy. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "thresholds")
