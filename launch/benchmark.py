"""Times training beside the plain model and PyTorch peers. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("benchmark")
