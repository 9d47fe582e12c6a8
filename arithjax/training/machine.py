"""What may change when a run resumes, since it suits the run to a machine."""

from dataclasses import dataclass

from arithjax.config.fields import bounded


@dataclass(frozen=True)
class MachineSettings:
    """These settings are no part of a config.

    Attributes:
      seeds_at_once: how many seeds are vmapped together on a device. By default one on a CPU,
        and as many as fit on an accelerator.
      memory_gb: the memory to plan for on each device. By default, most of what there is.
      progress: whether to show a progress bar and notes.
      tensorboard, wandb: whether to log the metrics there too.
    """

    seeds_at_once: int | None = bounded(None, 1, 10**6)
    memory_gb: float | None = bounded(None, 1e-6, 10**6)
    progress: bool = True
    tensorboard: bool = False
    wandb: bool = False
