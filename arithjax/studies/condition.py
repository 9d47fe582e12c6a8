"""A study's unit: one run, and the analyses made of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ml_collections import ConfigDict

from arithjax.config import preset
from arithjax.config.naming import slug
from arithjax.errors import InputError


@dataclass(frozen=True)
class Condition:
    """One run of a study.

    Attributes:
      name: its directory under the study's runs/, and a value for `--only`.
      label: what figures and tables call it.
      preset: a preset or config file, with its options.
      overrides: config values by dotted path.
      parts: the values of `--only` that need it.
      analyses: by name, the options of each analysis to make of it; or a `function(run, step)`.
      source: the earlier condition that it is grafted from.

    Example:
      >>> gelu = arithjax.studies.Condition("gelu", "GELU", "c2:tiny", {"model.activation": "gelu"})
      >>> gelu.config().model.activation
      'gelu'
    """

    name: str
    label: str
    preset: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    parts: tuple[str, ...] = ("main",)
    analyses: Mapping[str, Mapping[str, Any] | Callable[..., Any]] = field(default_factory=dict)
    source: str | None = None

    def __post_init__(self) -> None:
        if slug(self.name) != self.name or not self.name.strip("."):
            raise InputError(f"A condition's name is a folder's, and {self.name!r} cannot be one.")

    def config(self) -> ConfigDict:
        return preset(self.preset, self.overrides)
