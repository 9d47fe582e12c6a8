"""The laws, for what a config trains on and what it leaves on disk."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import flax.linen as nn
import jax

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.config.schema import Config
from arithjax.errors import ArithjaxError, InputError, NotEnoughData
from arithjax.laws.cases import Broken, Case, Check, require_same
from arithjax.run import Run
from arithjax.run.merging import merge
from arithjax.storage import RunDirectory
from arithjax.sweeps import sweep
from arithjax.tasks import Mixture, Problems, SequenceTask
from arithjax.tasks.files import read_problems
from arithjax.tasks.split import Split

_DRAWS = 2048


def same_config(case: Case, _: Any) -> None:
    """Adam's first steps hide most differences, so the rates are far apart and the decay large."""
    common = {"optimizer": {"schedule": "constant", "weight_decay": 0.5}, "train.steps": 4}
    own = common | {"optimizer.learning_rate": 0.02}
    alone, folder = case.train(own), case.new_path()
    rates = {"optimizer.learning_rate": [0.002, 0.02]}
    points = sweep(case.config(common), rates, folder, progress=False)["run"]
    parts = [case.train(own | {"seeds": seed}) for seed in alone.seeds]
    others = {
        "Training in a sweep": Run(folder / points.iloc[-1]),
        "Training seeds apart": merge(parts, case.new_path()),
        "Resuming": case.train(own, case.train(own | {"train.steps": 2}).path),
    }
    for what, run in others.items():
        require_same(_outcome(alone), _outcome(run), what)


def freshness(case: Case, component: Any) -> None:
    cls = component if isinstance(component, type) else type(component)
    if is_shipped(cls):
        raise NotEnoughData("Its code is arithjax's own.")
    path = case.run.path
    with _edited(cls), contextlib.suppress(InputError):
        case.train(workdir=path)
        raise Broken("Its finished run is given back after its code has changed.")


def no_loss(case: Case, _: Any) -> None:
    path = shutil.copytree(case.run.path, case.new_path())
    before = _contents(path)
    with contextlib.suppress(ArithjaxError):
        case.train({"optimizer.learning_rate": 0.0123}, path)
    if _contents(path) != before:
        raise Broken("Training another config in a run's directory changes it.")


def no_leak(case: Case, _: Any) -> None:
    """By the problems that training really draws, in each way that a config can give them."""
    for what, split in splits_of(case):
        drawn = backend.jit(lambda s=split: s.source.draw(jax.random.key(1), _DRAWS))()
        trained = jax.device_get(drawn)
        if split.data.resample == "never":
            trained = split.fixed_sets([0]).take(0)
        if shared := set(case.task.decode(trained)) & set(case.task.decode(split.held_out)):
            raise Broken(f"With {what}, training has {len(shared):,} of the test problems.")
        if not split.trained_on(trained, [0]).all() or split.trained_on(split.held_out, [0]).any():
            raise Broken(f"With {what}, trained_on does not tell training from test problems.")

    source = case.train({"data.resample": "never"})
    sets = case.task.decode(source.training_set)
    listed = [*sets[0][:8], *case.task.decode(source.held_out)[:8]]
    graft = {"init": {"run": source.path, "copy": "*"}, "data.test_file": case.file_of(listed)}
    found = case.train(_with_size(case, graft)).trained_on(listed)
    if found.tolist() != [[problem in own for problem in listed] for own in sets]:
        raise Broken("A graft does not know which problems its source trained on.")


def round_trip(case: Case, _: Any) -> None:
    problems = case.task.decode(Split(case.task, case.config().data).held_out)
    for ending in ".txt", ".csv", ".jsonl":
        path = case.file_of(problems, case.new_path(ending))
        if case.task.read_file(read_problems(path)) != problems:
            raise Broken(f"Its problems are others once they have been through a {ending} file.")


CHECKS: dict[str, Check] = {check.__name__: check for check in (same_config, freshness, no_loss)}
OF_TASKS: dict[str, Check] = {check.__name__: check for check in (no_leak, round_trip)}


def splits_of(case: Case) -> Iterator[tuple[str, Split]]:
    """The files hold problems that training would otherwise draw, or testing use."""

    def split(overrides: dict[str, Any]) -> Split:
        config: Config = RunDirectory(case.new_path()).resolve_data(case.config(overrides))
        return Split(config.task, config.data)

    own = split({"data.resample": "never"})
    trained, tested = (case.task.decode(x) for x in (own.fixed_sets([0]).take(0), own.held_out))
    files = {
        "no file": {},
        "a test file": _with_size(case, {"data.test_file": case.file_of(trained[::2])}),
        "a training file": {"data.train_file": case.file_of(trained + tested[::2])},
    }
    for what, settings in files.items():
        for resample in "never", "step":
            yield (
                f"{what} and data.resample={resample}",
                split(settings | {"data.resample": resample}),
            )


def _with_size(case: Case, overrides: dict[str, Any]) -> dict[str, Any]:
    """A file clears `data.train_fraction`."""
    return {"data.size": case.config().data.size} | overrides


def _outcome(run: Run) -> dict[str, Any]:
    """A softmax ignores the key's bias, so its gradient is rounding noise, which Adam magnifies."""
    last = run.metrics.query("metric == 'loss'").sort_values(["step", "seed"])["value"]
    problems: Problems = run.held_out.take(slice(16))
    logits = run.activations(problems, run.activation_names[-1], answer_input=problems.answer)
    return {"the loss": last.to_numpy()[-len(run.seeds) :], "the logits": logits}


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _edited(cls: Any) -> contextlib.AbstractContextManager[Any]:
    """Changes what the component computes, and none of its settings or shapes."""

    def doubled(method: Any, arguments: Any, options: Any, context: Any) -> Any:
        result = method(*arguments, **options)
        return (
            2 * result if not context.module.path and context.method_name == "__call__" else result
        )

    if cls.kind == "model":
        return nn.intercept_methods(doubled)
    if issubclass(cls, Mixture):
        parts = cls.parts
        return mock.patch.multiple(
            cls,
            parts=lambda self: {f"other_{name}": x for name, x in parts(self).items()},
            weights=Mixture.weights,
        )
    name = {"task": "answer", "objective": "loss", "optimizer": "transform"}[cls.kind]
    own = getattr(cls, name)

    def changed(self: Any, first: Any, *rest: Any) -> Any:
        if name == "transform":
            return own(self, 2 * first, *rest)
        if isinstance(self, SequenceTask):
            return [next(iter(self.vocabulary()))]
        return own(self, first, *rest) + 1

    return mock.patch.object(cls, name, changed)
