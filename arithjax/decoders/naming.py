"""Decoders as people name them: "threshold", "threshold:level=0.8", a class or an instance."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from arithjax.config.components import find
from arithjax.config.fields import build, normalize_name
from arithjax.decoders.base import Decoder
from arithjax.errors import InputError

# The one decoder of a causal model.
GREEDY = "greedy"

DecoderLike = str | Decoder | type[Decoder]


def listed(given: Any) -> list[DecoderLike]:
    """One or more decoders, as a list. Text may hold several, with commas or spaces between."""
    if isinstance(given, str):
        return re.findall(r"[^\s,()\[\]'\"]+", re.sub(r"\s*([:=])\s*", r"\1", given))
    if isinstance(given, Iterable):
        return [one for part in given for one in listed(part)]
    return [given]


def built(given: DecoderLike, defaults: Mapping[str, Any]) -> Decoder:
    """Checked. `defaults` are for the settings that a name or a class leaves open."""
    if isinstance(given, str):
        name, *pairs = given.split(":")
        cls, settings = find("decoder", name), dict(map(_setting, pairs))
        if len(settings) < len(pairs):
            raise InputError(f"The decoder {given!r} has a setting twice.")
    elif isinstance(given, Decoder):
        cls, settings = type(given), given.settings
    elif isinstance(given, type) and issubclass(given, Decoder):
        cls, settings = given, {}
    else:
        raise InputError(f"A decoder is a name or an arithjax.Decoder, not {given!r}.")
    if "name" not in vars(cls):
        raise InputError(f"The decoder {cls.__name__} needs a `name` of its own, for its results.")
    usual = {name: x for name, x in defaults.items() if name in cls.__dataclass_fields__}
    decoder: Decoder = build(cls, usual | settings, f"{cls.name}:")
    return decoder


def label(decoder: Decoder, defaults: Mapping[str, Any]) -> str:
    """The shortest text that `built` makes it of."""
    usual = {field.name: field.default for field in dataclasses.fields(decoder)} | dict(defaults)
    changed = (f"{name}={x}" for name, x in decoder.settings.items() if x != usual[name])
    return ":".join([decoder.name, *changed])


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"Write a decoder's setting as in threshold:level=0.8, not as {text!r}.")
    return normalize_name(name), value
