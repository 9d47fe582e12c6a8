"""Lists the shipped analyses from their source, so that `--help` need not wait for jax."""

import ast
import functools
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    summary: str


@functools.cache
def analyses() -> dict[str, Entry]:
    """By name: every class in analysis/ that has a `name`."""
    found = {}
    for module, node, statement in _members("analysis"):
        match statement:
            case ast.Assign([ast.Name("name")], ast.Constant(str(name))):
                found[name] = Entry(module, (ast.get_docstring(node) or "").partition("\n")[0])
    return found


@functools.cache
def options() -> dict[str, str]:
    """By name, the help of each of their options."""
    found = {"step": "checkpoint steps, or 'all' (default: the last)"}
    for _, _, statement in [*_members("toolkit"), *_members("analysis")]:
        match statement:
            case ast.AnnAssign(
                ast.Name(name), _, ast.Call(ast.Name("option"), [_, ast.Constant(str(text)), *_])
            ):
                found[name] = text
    return found


@functools.cache
def _members(package: str) -> list[tuple[str, ast.ClassDef, ast.stmt]]:
    return [
        (f"arithjax.{package}.{path.stem}", node, statement)
        for path in sorted((Path(__file__).parent / package).glob("*.py"))
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
        for statement in node.body
    ]
