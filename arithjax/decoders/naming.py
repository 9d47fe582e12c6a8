"""Decoders as people name them: "threshold", "threshold:level=0.8", a class or an instance."""

import collections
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
        text = re.sub(r"\s*([:=,])\s*", r"\1", re.sub(r"[()\[\]'\"]", " ", given))
        # A comma before a number is within a setting.
        return [x for x in re.split(r"\s+|,(?![-.\d])", text) if x]
    if not isinstance(given, Iterable):
        return [given]
    found = [one for part in given for one in listed(part)]
    classes = {x if isinstance(x, type) else type(x) for x in found if not isinstance(x, str)}
    for name, count in collections.Counter(getattr(x, "name", x) for x in classes).items():
        if count > 1:
            raise InputError(f"{count} of these decoders are named {name!r}: rename one.")
    return found


def is_bare(given: DecoderLike) -> bool:
    """Whether it leaves every setting open."""
    return isinstance(given, type) or (isinstance(given, str) and ":" not in given)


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


def label(given: DecoderLike, decoder: Decoder | None) -> str:
    """In tables: the name; and unless it was `given` by that alone, every setting."""
    if decoder is None:
        return GREEDY
    return decoder.name if is_bare(given) else f"{decoder.name}:{spelled(decoder)}".rstrip(":")


def spelled(decoder: Decoder) -> str:
    """Its settings, as they follow its name."""
    texts = (
        ",".join(map(str, x)) if isinstance(x, tuple) else x for x in decoder.settings.values()
    )
    return ":".join(map("{}={}".format, decoder.settings, texts))


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"Write a decoder's setting as in threshold:level=0.8, not as {text!r}.")
    return normalize_name(name), value
