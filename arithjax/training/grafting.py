"""Starts a run from parts of another run's weights, each seed from the same seed there."""

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np

from arithjax.config.fields import flatten
from arithjax.config.schema import Config
from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.models.functions import Params
from arithjax.models.settings import SETTINGS_OF_MEANING
from arithjax.models.transformer import Transformer
from arithjax.storage import RunDirectory
from arithjax.storage.lineage import Lineage
from arithjax.storage.snapshots import digest
from arithjax.tasks import Mixture, TokenTask
from arithjax.training import probes
from arithjax.training.carrying import Carried, carried, unchanged

# Weights of the right shape would still mean something else if one of these differed.
_MEANING = ("model.name", *(f"model.{name}" for name in SETTINGS_OF_MEANING))


class Graft(NamedTuple):
    """The copied weights by path, and their origin as run.json records it."""

    copied: dict[str, Carried]
    parent: dict[str, Any]

    def over(self, initial: Params) -> Params:
        """`initial` (seed, ...), with all that is copied in its place."""
        own = trees.leaves(initial)
        copied = {path: np.where(x.fresh, own[path], x.values) for path, x in self.copied.items()}
        return trees.tree(own | copied)


def load_graft(config: Config, shapes: Params) -> Graft:
    """What `init.copy` takes from `init.run`, for a model whose parameters have `shapes`."""
    assert config.init.run is not None
    directory = RunDirectory(config.init.run)
    source = directory.config(config)
    probes.require_unchanged(directory, probes.of_answers(source))
    if missing := sorted(set(config.seeds) - set(source.seeds)):
        raise InputError(f"seeds {missing} are not in init.run, which has {list(source.seeds)}.")
    _require_digit_orders(config, source)
    rows = [source.seeds.index(seed) for seed in config.seeds]

    copied: dict[str, Carried] = {}
    origins: list[dict[str, Any]] = []
    for entry in config.init.copy:
        pattern, _, when = entry.partition("@")
        wanted = trees.require_match(pattern, shapes, "init.copy")
        _require_equal(config, source, _meaning(config, wanted))
        step = _source_step(when, directory, source)
        offered = trees.leaves(directory.checkpoints.read(step))
        needed = {path: trees.leaves(shapes)[path].shape for path in wanted}
        taken = {
            path: _carried(path, offered[path][rows], needed.get(path), config, source)
            for path in trees.under(pattern, offered)
        }
        if needed != {path: x.values.shape[1:] for path, x in taken.items()}:
            _refuse(
                config, source, ("model", "task"), f"the weights under {pattern!r} differ in shape"
            )
        copied |= taken
        origins.append({"path": pattern, "step": step})

    params = trees.tree({path: x.values for path, x in copied.items()})
    if diverged := np.array(config.seeds)[~trees.finite_seeds(params)].tolist():
        raise InputError(f"seeds {diverged} have diverged in init.run. Leave them out of seeds.")
    ancestors = Lineage(directory, source).handed_down([one["step"] for one in origins])
    parent = {"run": str(directory.path), "copied": origins, "digest": digest(params)}
    return Graft(copied, parent | {"fresh": _fresh(copied, shapes), "ancestors": ancestors})


def _carried(
    path: str, offered: np.ndarray, shape: tuple[int, ...] | None, config: Config, source: Config
) -> Carried:
    there, here = (one.task.token_spec.vocabulary for one in (source, config))
    if shape and type(config.model).module is Transformer.module:
        return carried(path, offered, shape, there, here)
    # Any weight of a user's model might have a row for each token.
    if shape and there != here:
        _refuse(config, source, "task", f"init.copy takes {path}, and the vocabularies differ")
    return unchanged(offered)


def _fresh(copied: dict[str, Carried], shapes: Params) -> dict[str, list[Any]]:
    """The weights that are not copied, by their shortest paths; and the rows that others lack."""

    def uncopied(tree: Any, path: str) -> list[str]:
        if not any(f"{x}.".startswith(path) for x in copied):
            return [path[:-1]]
        below = tree.items() if isinstance(tree, dict) else ()
        return [x for name, branch in below for x in uncopied(branch, f"{path}{name}.")]

    return {
        "weights": uncopied(shapes, ""),
        "tokens": list(dict.fromkeys(x for one in copied.values() for x in one.fresh_tokens)),
        "positions": sorted({x for one in copied.values() for x in one.fresh_positions}),
    }


def _source_step(when: str, directory: RunDirectory, source: Config) -> int:
    """The checkpoint for `@2000`, the one nearest to `@1%` of the run, or else the final one."""
    steps = directory.checkpoints.steps
    if not re.fullmatch(r"|\d+|\d+(\.\d+)?%", when):
        raise InputError(f"init.copy takes PATH, PATH@STEP or PATH@PERCENT%, not '@{when}'.")
    if when.isdigit():
        if int(when) not in steps:
            raise InputError(f"init.copy asks for step {when}, but init.run has steps {steps}.")
        return int(when)
    if source.total_steps not in steps:
        raise InputError(
            f"init.run ({directory.path}) has not finished. Finish it, or name a step."
        )
    target = float(when.rstrip("%") or 100) / 100 * source.total_steps
    return min(steps, key=lambda step: abs(step - target))


def _meaning(config: Config, wanted: list[str]) -> list[str]:
    stacks = {"model.decoder" if path.startswith("decoder.") else "model" for path in wanted}
    widths = [f"{stack}.{name}" for stack in sorted(stacks) for name in ("d_model", "n_heads")]
    return [*_MEANING, "model.d_model", *widths]


def _require_digit_orders(config: Config, source: Config) -> None:
    """Where both tasks have digits, some part of each must write them alike."""

    def orders(task: TokenTask, setting: str) -> set[str]:
        parts = map(
            dataclasses.asdict, task.members.values() if isinstance(task, Mixture) else [task]
        )
        return {x.get(setting) or x["digit_order"] for x in parts if "digit_order" in x}

    for setting in "digit_order", "answer_order":
        here, there = orders(config.task, setting), orders(source.task, setting)
        if here and there and not here & there:
            raise InputError(
                f"init.run does not fit: task.{setting} is {min(there)} there and {min(here)} here."
            )


def _settings(config: Config) -> dict[str, Any]:
    settings, model = flatten(config.to_dict()), config.model
    if isinstance(model, Transformer) and model.architecture == "encoder_decoder":
        settings |= flatten(vars(model.of_decoder), "model.decoder.")
    return settings


def _require_equal(config: Config, source: Config, fields: list[str]) -> None:
    here, there = _settings(config), _settings(source)
    for field in fields:
        if here.get(field) != there.get(field):
            raise InputError(
                f"init.run does not fit: {field} is {there.get(field)} there and "
                f"{here.get(field)} here."
            )


def _refuse(config: Config, source: Config, groups: str | tuple[str, ...], why: str) -> None:
    here, there = _settings(config), _settings(source)
    differences = [
        f"{field} is {there[field]} there and {value} here"
        for field, value in here.items()
        if field.startswith(groups) and there.get(field, value) != value
    ]
    raise InputError(f"init.run does not fit: {why} ({'; '.join(differences)}).")
