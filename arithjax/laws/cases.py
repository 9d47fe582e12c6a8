"""The tiny runs on which the laws are checked: each layout, under each objective that it takes."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from arithjax.config import make_config, preset, resolve
from arithjax.config.components import settings_of
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.errors import InputError, NotEnoughData
from arithjax.models.layout import Seq2Seq
from arithjax.models.transformer import Transformer
from arithjax.run import Run, train
from arithjax.tasks.base import TokenTask
from arithjax.tasks.mixture import Mixture
from arithjax.tasks.tokens import PAD, Problem

_SPECS = {
    "fixed": "c2:tiny",
    "varied": "length:learned,tiny",
    "encoder_decoder": "collatz:tiny",
    "modular": "grokking:tiny",
}
_OF_A_TASK = {"single_stack": "custom:tiny", "encoder_decoder": "custom:encoder_decoder,tiny"}
# Two steps from large initial weights leave a model that is all but random.
_COMMON = {"seeds": (0, 1), "train.steps": 2, "eval.every": 2, "optimizer.warmup_steps": 0}
_TRANSFORMER = {"init_scale": 2, "d_model": 24, "n_heads": 3}
_PROBLEMS, _SMALL_TASK = 240, 1000
TOLERANCE = 1e-3


class Broken(Exception):
    """A law does not hold."""


class Refused(NotEnoughData):
    """A case cannot be trained, and so gives no wrong number."""


class Case:
    """One config, and the runs that are made of it."""

    def __init__(self, name: str, folder: Path, settings: Any) -> None:
        self.name, self._folder, self._settings = name, folder, settings
        self._numbers = itertools.count()

    def config(self, overrides: Mapping[str, Any] | None = None) -> Config:
        return resolve(make_config(self._settings, overrides or {}))

    def new_path(self, ending: str = "") -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / f"{next(self._numbers)}{ending}"

    def train(self, overrides: Mapping[str, Any] | None = None, workdir: Path | None = None) -> Run:
        try:
            return train(self.config(overrides), workdir or self.new_path(), progress=False)
        except InputError as error:
            if workdir:
                raise
            raise Refused(str(error)) from error

    def file_of(self, problems: Sequence[Problem], path: Path | None = None) -> Path:
        path = path or self.new_path(".csv")
        path.write_text(self.task.file_text(problems, path.suffix))
        return path

    @functools.cached_property
    def task(self) -> TokenTask:
        return self.config().task

    @functools.cached_property
    def run(self) -> Run:
        return self.train()

    @functools.cached_property
    def reversed_run(self) -> Run:
        """The same seeds in the opposite order."""
        return self.train({"seeds": self.run.seeds[::-1]})

    @functools.cached_property
    def problems(self) -> list[Problem]:
        """Distinct and sorted, as a user's file often is."""
        run, count = self.run, _PROBLEMS // 2
        both = self.task.decode(run.held_out)[:count], self.task.decode(run.training_set)[0][:count]
        return sorted({*both[0], *both[1]})

    @functools.cached_property
    def repadded_run(self) -> Run:
        """With another embedding of <pad>."""
        run, layout = self.run, self.run.network.layout
        if not layout.spec.is_padded:
            raise NotEnoughData("Nothing is padded.")
        if not (layout.spec.hides_padding or isinstance(layout, Seq2Seq)):
            raise NotEnoughData("On a single stack, this task's <pad> is read like any token.")
        leaves = trees.leaves(run.params())
        tables = [
            leaf
            for path, leaf in leaves.items()
            if "embed" in path.lower().replace("unembed", "")
            and "position" not in path
            and leaf.shape[1:-1] == (layout.vocab_size,)
        ]
        if not tables:
            raise NotEnoughData(
                "The model has no table with 'embed' in its name and a row a token."
            )
        for table in tables:
            table[:, layout.spec.vocabulary[PAD]] = np.linspace(-3, 3, table.shape[2])
        return run.with_params(trees.tree(leaves))


# Of a case and a component. It raises `Broken`, or `NotEnoughData` where its law does not apply.
Check = Callable[[Case, Any], None]


def cases_for(
    folder: Path, components: Sequence[Any] = (), overrides: Mapping[str, Any] | None = None
) -> dict[str, Case]:
    """Those that can have all of `components`, by name."""
    own = {component.kind: component for component in components}
    if len(own) < len(components):
        raise InputError("check_laws takes one task, model, objective and optimizer at a time.")
    task, cases = own.pop("task", None), {}
    has_stacks = hasattr(own.get("model", Transformer), "architecture")
    for layout, spec in (_OF_A_TASK if task else _SPECS).items():
        for objective, causal in ("ar", True), ("mdm", False):
            unfit = layout == "encoder_decoder" and (not has_stacks or not causal)
            if unfit or getattr(own.get("objective"), "causal", causal) != causal:
                continue
            # Two layers, so that one's padding could reach the next.
            model = _TRANSFORMER | {"n_layers": 2 if layout == "varied" else 1}
            settings = make_config(
                preset(spec, task=task),
                _COMMON | {"objective.name": objective, "model": model},
                _sizes_for(task),
                {kind: settings_of(component) for kind, component in own.items()},
                overrides or {},
            )
            name = f"{layout}_{objective}"
            cases[name] = Case(name, folder / name, settings)
    return cases


def require_same(one: Any, other: Any, what: str, tolerance: float = TOLERANCE) -> None:
    """Trees of arrays, but for rounding."""
    if len({jax.tree.structure(one), jax.tree.structure(other)}) > 1:
        raise Broken(f"{what} changes what there is in the result.")
    for (path, x), y in zip(jax.tree.leaves_with_path(one), jax.tree.leaves(other), strict=True):
        x, y = (np.ma.filled(part, 0).astype(float) for part in map(np.asanyarray, (x, y)))
        if x.shape != y.shape or not np.allclose(x, y, tolerance, tolerance, equal_nan=True):
            by = f"by up to {np.nanmax(abs(x - y)):.3g}" if x.shape == y.shape else "in shape"
            name = jax.tree_util.keystr(path[:1], simple=True) or "the result"
            raise Broken(f"{what} changes {name} {by}.")


def scribble(tree: Any) -> None:
    """Overwrites every array that lets it."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, np.ndarray) and leaf.flags.writeable:
            leaf[...] = 1


def _sizes_for(task: Any) -> dict[str, Any]:
    """A small task has too few problems for the preset's sets. A mixture sees to that itself."""
    instance = task() if isinstance(task, type) else task
    if task is None or isinstance(instance, Mixture) or instance.problem_count > _SMALL_TASK:
        return {}
    return {"data.train_fraction": 0.4, "train.batch_size": "full"}
