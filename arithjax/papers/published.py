"""The papers' own values, from the one file that holds them."""

import importlib.resources
import tomllib
from typing import Any

# The reports are written for the papers' own tasks, models and conditions.
FIXED = (
    *("task", "objective", "model.name", "model.architecture", "data.resample"),
    *("init.run", "init.copy", "init.freeze"),
)

_VALUES = tomllib.loads(
    (importlib.resources.files(__package__) / "published.toml").read_text("utf-8")
)

ADDITION: dict[str, Any] = _VALUES["addition"]
COLLATZ: dict[str, Any] = _VALUES["collatz"]


def about(paper: dict[str, Any]) -> str:
    return (
        f'The paper is "{paper["title"]}", and the main claims are its own. Its setting is '
        f"{paper['setting']}. A result at a reduced scale says nothing certain about the paper's. "
        "Values marked as published are the paper's; all others were measured on these runs."
    )
