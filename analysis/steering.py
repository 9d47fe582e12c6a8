"""The effect of moving along the carry direction. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "steering")
