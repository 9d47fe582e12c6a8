"""Parts of a parameter tree, chosen by dotted path: "encoder", "layer_0.attention", "*.bias"."""

import fnmatch
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flax import traverse_util
from numpy.typing import NDArray

from arithjax.errors import InputError, StorageError, unknown
from arithjax.models.functions import Params


def leaves(params: Params) -> dict[str, Any]:
    return traverse_util.flatten_dict(params, sep=".")


def tree(leaves: dict[str, Any]) -> Params:
    return traverse_util.unflatten_dict(leaves, sep=".")


def under(pattern: str, paths: Iterable[str]) -> list[str]:
    """The paths that `pattern` matches, or that lie beneath a match."""
    pattern = pattern.replace("/", ".")
    return [path for path in paths if fnmatch.fnmatchcase(f"{path}.", f"{pattern}.*")]


def require_match(pattern: str, params: Params, setting: str) -> list[str]:
    paths = list(leaves(params))
    if not (matched := under(pattern, paths)):
        parts = {".".join(path.split(".")[:depth]) for path in paths for depth in (1, 2)}
        raise unknown(f"{setting} path", pattern, sorted(parts))
    return matched


def split(params: Params, freeze: Iterable[str]) -> tuple[Params, Params]:
    """The trainable and the frozen part."""
    frozen = {path for pattern in freeze for path in require_match(pattern, params, "init.freeze")}
    everything = leaves(params)
    return (
        tree({path: leaf for path, leaf in everything.items() if path not in frozen}),
        tree({path: leaf for path, leaf in everything.items() if path in frozen}),
    )


def require_shapes(params: Params, shapes: Params, seeds: int, run: object) -> None:
    """Refuses stored weights that are not those of `seeds` models of `shapes`."""
    found = {path: leaf.shape for path, leaf in leaves(params).items()}
    wanted = {path: (seeds, *leaf.shape) for path, leaf in leaves(shapes).items()}
    for path in found | wanted:
        if found.get(path) != wanted.get(path):
            other_count = path in found and found[path][0] != seeds
            cause = (
                "seeds" if other_count else "the model's definition or size (such as model.d_model)"
            )
            raise StorageError(
                f"The weights in {run} do not fit its run.json: {path} has shape "
                f"{found.get(path)}, not {wanted.get(path)}. Put {cause} back as trained."
            )


def require_fit(params: Any, shapes: Params, seeds: int | None = None) -> None:
    """Refuses a user's tree, naming the leaf, unless it is of `shapes` after any seed axis."""
    if not isinstance(params, Mapping):
        raise InputError(
            f"Weights are nested dicts like run.params(), not a {type(params).__name__}."
        )
    found, wanted = leaves(dict(params)), leaves(shapes)
    for path in found:
        if path not in wanted:
            raise unknown("weight", path, wanted)
    for path, leaf in wanted.items():
        shape = (seeds, *leaf.shape) if seeds else leaf.shape
        if path not in found:
            raise InputError(f"The weights lack {path}, of shape {shape}.")
        if (given := tuple(np.shape(found[path]))) != shape:
            axes = "the config's seeds first" if seeds else "one seed's"
            raise InputError(f"The weight {path} has shape {given}, not {shape}: {axes}.")


def fitted(params: Any, shapes: Params, seeds: int) -> Params:
    """A checked float32 copy of a user's tree."""
    require_fit(params, shapes, seeds)
    return tree({path: np.array(leaf, np.float32) for path, leaf in leaves(dict(params)).items()})


def finite_seeds(params: Params) -> NDArray[np.bool_]:
    """Which seeds have only finite weights."""
    finite = [
        np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1) for leaf in leaves(params).values()
    ]
    return np.all(finite, axis=0)


def merge(*parts: Params) -> Params:
    """The parts as one tree; later ones win."""
    return tree({path: leaf for part in parts for path, leaf in leaves(part).items()})
