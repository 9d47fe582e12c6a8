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
    for path in sorted((Path(__file__).parent / "analysis").glob("*.py")):
        for node in ast.parse(path.read_text("utf-8")).body:
            for statement in node.body if isinstance(node, ast.ClassDef) else ():
                match statement:
                    case ast.Assign([ast.Name("name")], ast.Constant(str(name))):
                        assert isinstance(node, ast.ClassDef)
                        module = f"arithjax.analysis.{path.stem}"
                        found[name] = Entry(module, ast.get_docstring(node) or "")
    return found
