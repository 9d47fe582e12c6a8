"""Copies of the training log, for TensorBoard and for Weights & Biases."""

import contextlib
import importlib.util
import os
import uuid
from collections.abc import Callable, Iterator, Mapping

from arithjax.errors import InputError
from arithjax.storage import files
from arithjax.training.machine import MachineSettings
from arithjax.training.writer import RunWriter

# Takes a step, and its values by name.
Dashboard = Callable[[int, Mapping[str, float]], None]

_MODULES = {"tensorboard": "tensorboardX", "wandb": "wandb"}


def require_installed(machine: MachineSettings) -> None:
    for extra, module in _MODULES.items():
        spec = importlib.util.find_spec(module) if getattr(machine, extra) else True
        # A folder of logs with that name would pass for the package.
        if not spec or getattr(spec, "origin", "") is None:
            raise InputError(f"Logging to {extra} needs: pip install 'arithjax[{extra}]'")


def opened(
    writer: RunWriter, machine: MachineSettings, stack: contextlib.ExitStack
) -> list[Dashboard]:
    """Those that are asked for, until `stack` closes."""
    asked = (machine.tensorboard, _tensorboard), (machine.wandb, _wandb)
    return [stack.enter_context(dashboard(writer)) for is_on, dashboard in asked if is_on]


@contextlib.contextmanager
def _tensorboard(writer: RunWriter) -> Iterator[Dashboard]:
    from tensorboardX import SummaryWriter

    def add(step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            events.add_scalar(name, value, step)

    folder = str(writer.directory.path / "tensorboard")
    with SummaryWriter(folder, purge_step=writer.start + 1 if writer.start else 0) as events:
        yield add


@contextlib.contextmanager
def _wandb(writer: RunWriter) -> Iterator[Dashboard]:
    import wandb

    path = writer.directory.path
    # So that a resumed run goes on in the same charts, and a new one in its place does not.
    if not (kept := path / "wandb" / "id").is_file():
        files.write_file(kept, uuid.uuid4().hex)
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "arithjax"),
            name=path.name,
            id=kept.read_text("utf-8").strip(),
            dir=path,
            config=writer.config.to_dict(),
            resume="allow",
            reinit="create_new",
            allow_val_change=True,
        )
    except wandb.Error as error:
        raise InputError(f"wandb could not start: {error} Or set WANDB_MODE=offline.") from error

    def add(step: int, values: Mapping[str, float]) -> None:
        # Offline, wandb would count from 0 again in each process. It drops a row whose step goes
        # back, as ours do after a kill, so the charts are drawn against a column of our own.
        # A run that several processes share takes no step.
        its_step = None if run.settings.mode == "shared" else max(step, run.step)
        run.log({"step": step, **values}, step=its_step, commit=True)

    with run:
        run.define_metric("*", step_metric="step")
        yield add
