"""Interchange interventions on a learned subspace. See --help."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # So that a tree that is not installed works too.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from arithjax.cli import script

    script("analyze", "interchange")
