"""Turns loosely typed values, as people write them, into checked dataclass fields."""

import dataclasses
import decimal
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from arithjax.errors import InputError, unknown

T = TypeVar("T")

# For an option that is checked where it is used.
Unchecked = typing.NewType("Unchecked", object)

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LONGEST_RANGE = 1_000_000


def bounded(default: T, low: float, high: float) -> T:
    """A dataclass field whose value, or each of whose items, lies in [low, high]."""
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


def implied(default: T, *bounds: float) -> T:
    """A setting that run.json and directory names leave out where it has its default, so that
    adding it changes neither."""
    metadata = {"implied": True} | ({"bounds": bounds} if bounds else {})
    return dataclasses.field(default=default, metadata=metadata)


def option(default: T, help: str, *bounds: float) -> T:
    """An analysis's field, with its line in `--help`, and perhaps its lowest and highest value."""
    metadata = {"help": help} | ({"bounds": bounds} if bounds else {})
    return dataclasses.field(default=default, metadata=metadata)


def normalize_name(text: object) -> str:
    return str(text).strip().lower().replace("-", "_")


def is_none(value: object) -> bool:
    return (
        normalize_name(value) in ("none", "null", "") if isinstance(value, str) else value is None
    )


def build(cls: type[T], values: Any, prefix: str = "") -> T:
    """An instance of the dataclass `cls` from a nested mapping, with every field checked."""
    if isinstance(values, cls):
        values = {field.name: getattr(values, field.name) for field in _fields(cls)}
    fields = {field.name: field for field in _fields(cls)}
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix[:-1]} is a group of settings; set one of {', '.join(fields)}.")
    hints = typing.get_type_hints(cls)
    checked = {}
    for name, value in values.items():
        if name not in fields:
            raise unknown("setting", prefix + name, (prefix + field for field in fields))
        checked[name] = coerce(value, hints[name], prefix + name)
        _check_bounds(checked[name], fields[name], prefix + name)
    for name, field in fields.items():
        if name not in checked and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{prefix}{name} must be set.")
    return cls(**checked)


def coerce(value: Any, hint: Any, path: str) -> Any:
    """`value` as the type `hint`; `path` names it in errors."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if Unchecked in arguments:
            return value
        if type(None) in arguments:
            return None if is_none(value) else coerce(value, arguments[0], path)
        words = typing.get_args(arguments[-1])
        if words and _number(value) is None:
            if normalize_name(value) not in words:
                raise InputError(f"{path} must be a whole number or {words[0]}, not {value!r}.")
            return normalize_name(value)
        return coerce(value, arguments[0], path)
    if hint is Unchecked:
        return value
    if origin is Literal:
        choices = {normalize_name(choice): choice for choice in arguments}
        if value not in arguments and normalize_name(value) not in choices:
            raise unknown(path, value, map(str, arguments))
        # Choices may differ in case alone.
        return (
            arguments[arguments.index(value)]
            if value in arguments
            else choices[normalize_name(value)]
        )
    if origin is tuple:
        return tuple(coerce(item, arguments[0], path) for item in _items(value, arguments[0], path))
    if isinstance(hint, type) and dataclasses.is_dataclass(
        type(value) if isinstance(value, hint) else hint
    ):
        return build(type(value) if isinstance(value, hint) else hint, value, path + ".")
    if hint is bool and normalize_name(value) in _BOOLEANS:
        return _BOOLEANS[normalize_name(value)]
    if hint is str and isinstance(value, str | os.PathLike | numbers.Integral):
        return str(value).strip()
    if hint in (int, float) and (number := _number(value)) is not None:
        if hint is float:
            return float(number)
        if number == int(number):
            return int(number)
    expected = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
    if hint not in expected:
        raise InputError(f"{path} has the type {hint}; use bool, int, float, str or a tuple.")
    raise InputError(f"{path} must be {expected[hint]}, not {value!r}.")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested mapping as {"dotted.path": value}."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat


def _fields(cls: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(cls)


def _number(value: Any) -> decimal.Decimal | None:
    """Read through Decimal, which keeps 5e3 and thirty-digit integers exact."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        return None
    try:
        number = decimal.Decimal(str(value).strip())
        return number if math.isfinite(number) else None
    except (decimal.InvalidOperation, ValueError):
        return None


def _items(value: Any, hint: Any, path: str) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else [value]
    items: list[Any] = []
    for word in re.findall(r"[^\s,()\[\]'\"]+", value):
        span = re.fullmatch(r"(\d+)-(\d+)", word) if hint is int else None
        if span and not 0 <= int(span[2]) - int(span[1]) < _LONGEST_RANGE:
            raise InputError(f"{path} has the range {word}, which is backwards or too long.")
        items += range(int(span[1]), int(span[2]) + 1) if span else [word]
    return items


def _check_bounds(value: Any, field: dataclasses.Field, path: str) -> None:
    if value is None or isinstance(value, str) or "bounds" not in field.metadata:
        return
    low, high = field.metadata["bounds"]
    for item in value if isinstance(value, tuple) else (value,):
        if not low <= item <= high:
            raise InputError(f"{path} must be between {low:,} and {high:,}, not {item}.")
