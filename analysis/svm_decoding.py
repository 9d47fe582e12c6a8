"""Linear decoding of the answer digit around the MLP. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "svm_decoding")
