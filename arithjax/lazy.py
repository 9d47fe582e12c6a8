"""Imports a package's names on first use, so that `arithjax --help` does not wait for jax."""

from typing import Any

import lazy_loader

from arithjax.collector import importing, skip_collection_at_exit


def attach(package: str, file: str) -> tuple[Any, Any, list[str]]:
    """`__getattr__`, `__dir__` and `__all__`, from the stub beside `file`."""
    load, listing, names = lazy_loader.attach_stub(package, file)

    def attribute(name: str) -> Any:
        skip_collection_at_exit()
        with importing():
            return load(name)

    return attribute, listing, names
