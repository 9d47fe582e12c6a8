"""The papers' own values, from the one file that holds them."""

import importlib.resources
import tomllib
from typing import Any

_VALUES = tomllib.loads(
    (importlib.resources.files(__package__) / "published.toml").read_text("utf-8")
)

ADDITION: dict[str, Any] = _VALUES["addition"]
COLLATZ: dict[str, Any] = _VALUES["collatz"]
