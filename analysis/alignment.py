"""Linear alignment of the carry. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "alignment")
