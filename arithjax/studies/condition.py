"""A study's unit: one run, and the analyses made of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Condition:
    """
    Attributes:
      name: its directory under the study's runs/.
      label: what figures and tables call it.
      parts: the values of `--only` that need it.
      analyses: the options of each analysis, by name.
      source: the condition that it is grafted from.
    """

    name: str
    label: str
    preset: str
    overrides: Mapping[str, Any]
    parts: tuple[str, ...]
    analyses: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    source: str | None = None
