"""S_center and S_within by group. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "geometry")
