"""From a config as people write it to a checked `Config` that holds its task."""

import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from arithjax.config import make_config
from arithjax.config.fields import build
from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.tasks.base import Task, find_task, task_types


def resolve(config: Any) -> Config:
    """Checks a preset's spec, a ConfigDict, a dict or a `Config`."""
    values = make_config(config).to_dict()
    if not isinstance(values["task"], dict) or "name" not in values["task"]:
        raise InputError(f"task.name must be set ({', '.join(task_types())}), or pass --task=FILE.")
    settings = dict(values["task"])
    task = build(find_task(settings.pop("name")), settings, "task.")
    return build(Config, values | {"task": task})


def task_of(config: Config) -> Task:
    assert isinstance(config.task, Task), "a Config comes from `resolve`"
    return config.task


def import_tasks(file: str | os.PathLike[str]) -> list[type[Task]]:
    """Runs a user's Python file, and gives the tasks that it defines."""
    path, before = Path(file).expanduser(), dict(task_types())
    if not path.is_file():
        raise InputError(f"There is no task file {path}.")
    name = f"_arithjax_task_{path.stem}"
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    # Dataclasses look their module up by name to read their annotations.
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    defined = [task for key, task in task_types().items() if before.get(key) is not task]
    if not defined:
        raise InputError(f"{path} defines no task: subclass arithjax.Task and give it a `name`.")
    return defined
