"""Theorem 6.2, checked by Monte Carlo and on the trained model. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("analyze", "gaussian_theory")
