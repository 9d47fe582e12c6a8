from arithjax.cli import script

script()
