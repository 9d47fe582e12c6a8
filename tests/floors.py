"""Prints each lower bound in pyproject.toml as a pin, for `make test-lowest`."""

import re
import tomllib
from pathlib import Path

# The peers are left out, since `make test-lens3` covers TransformerLens's lowest major version.
EXTRAS = ("tensorboard", "wandb")

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra in EXTRAS:
        requirements += project["optional-dependencies"][extra]
    for requirement in requirements:
        floor = re.fullmatch(r"([\w-]+)>=([\d.]+)", requirement)
        if not floor:
            raise SystemExit(f"{requirement} must have the form NAME>=VERSION.")
        print(f"{floor[1]}=={floor[2]}")
