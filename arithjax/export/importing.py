"""Weights that were trained elsewhere, as a run."""

import contextlib
from typing import Any

import jax
import numpy as np

from arithjax import backend
from arithjax.config import resolve
from arithjax.ensemble import trees
from arithjax.errors import InputError
from arithjax.models.functions import Params
from arithjax.run import PathLike, Run
from arithjax.storage.directory import origin
from arithjax.storage.snapshots import digest
from arithjax.training import capacity, checks
from arithjax.training.ensemble import Ensemble
from arithjax.training.logbook import Logbook
from arithjax.training.machine import MachineSettings
from arithjax.training.writer import RunWriter


def from_params(config: Any, params: Params, workdir: PathLike) -> Run:
    """Makes a run of weights that were trained elsewhere.

    Args:
      config: as for `train`: the task, the model, and a seed for each set of weights. If they were
        trained on known problems, name those in `data.train_file`. Without that there is no
        training score, and the log calls a test score held-out only if it is on `data.test_file`.
      params: a tree like `run.params()`. For one seed, it may lack the seed axis.
      workdir: a new directory.

    Returns:
      A finished run, with one checkpoint and one entry in its log, at the config's last step.

    Example:
      >>> arithjax.from_params(run.config, run.params(), "runs/imported").steps
      (20,)
    """
    backend.initialize()
    checked = resolve(config)
    if checked.init.run:
        raise InputError("Imported weights are grafted from nothing: clear init.run and init.copy.")
    writer = RunWriter(checked, workdir)
    trainer, directory, seeds = writer.trainer, writer.directory, len(checked.seeds)
    with contextlib.suppress(InputError):
        trees.require_fit(params, trainer.network.shapes)
        params = jax.tree.map(lambda x: np.asarray(x)[None], params)
    weights, step = trees.fitted(params, trainer.network.shapes, seeds), writer.config.total_steps
    parent = {"imported": True, "digest": digest(weights)}
    if directory.exists and (writer.parent != parent or set(directory.checkpoints.steps) - {step}):
        raise InputError(
            f"{directory.path} holds a run with other weights. Choose another workdir."
        )

    if not writer.finished:
        checks.require_sound(trainer.network, trainer.data.held_out)
        sharding = capacity.plan_sharding(trainer, seeds, MachineSettings())
        writer.parent = parent
        with contextlib.ExitStack() as stack:
            writer.claim(stack)
            ensemble = Ensemble([writer.config], trainer, sharding, [writer.lineage.leaked])
            ensemble.load([weights], step)
            (metrics,) = ensemble.evaluate(step, once=True)
            # No step has been taken here.
            del metrics["loss"], metrics["gradient_norm"]
            if not writer.lineage.knows_training:
                del metrics["train_accuracy"]
            Logbook(writer).record(step, metrics)
            directory.checkpoints.write(step, weights, origin(writer.config))
    return Run(directory.path, _trained=checked)
