"""The two ways to a run: training it, and opening one that is there."""

import os
from typing import Any

from arithjax import backend
from arithjax.config import resolve
from arithjax.config.fields import build
from arithjax.config.naming import default_workdir
from arithjax.run.run import PathLike, Run
from arithjax.training.loop import train_runs
from arithjax.training.machine import MachineSettings
from arithjax.training.writer import RunWriter


def train(config: Any, workdir: PathLike | None = None, **machine: Any) -> Run:
    """Trains every seed of `config`, going on from whatever `workdir` already holds.

    Args:
      config: a preset's name ("c2:mdm,quick"), or a ConfigDict such as `arithjax.preset` gives.
      workdir: by default a readable name under runs/.
      **machine: `seeds_at_once`, `memory_gb`, `progress`, `tensorboard` and `wandb`.

    Returns:
      The finished run.

    Example:
      >>> arithjax.train("c2:ar,tiny", "runs/first").steps
      (0, 1, 10, 20)
    """
    backend.initialize()
    settings, checked = build(MachineSettings, machine), resolve(config)
    spec = config if isinstance(config, str | os.PathLike) else None
    writer = RunWriter(checked, default_workdir(checked, spec) if workdir is None else workdir)
    train_runs([writer], settings)
    return Run(writer.directory.path, _trained=checked)


def load(workdir: PathLike) -> Run:
    """Opens a run. Components of your own must have been imported.

    Args:
      workdir: the run's directory.

    Returns:
      The run, which may still be training.

    Example:
      >>> arithjax.load(run.path).seeds
      (0, 1)
    """
    return Run(workdir)
