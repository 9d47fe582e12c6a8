"""Writes one seed's weights as safetensors. See --help."""

from arithjax.cli import script

if __name__ == "__main__":
    script("export")
