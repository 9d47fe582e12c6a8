"""Each objective's loss and decoders, and the position whose logits predict an answer digit."""

from arithjax.config.schema import Config
from arithjax.errors import InputError
from arithjax.objectives.base import Decoded, Objective
from arithjax.objectives.masked_diffusion import MaskedDiffusion
from arithjax.objectives.next_token import Autoregressive
from arithjax.objectives.translation import Translation
from arithjax.tasks import Task

__all__ = ["Decoded", "Objective", "make_objective"]


def make_objective(config: Config, task: Task) -> Objective:
    objective: Objective
    if config.model.architecture == "encoder_decoder":
        objective = Translation(config, task)
    elif config.objective.name == "ar":
        objective = Autoregressive(config, task)
    else:
        objective = MaskedDiffusion(config, task)
    if (config.model.max_length or objective.length) < objective.length:
        raise InputError(f"model.max_length must be at least {objective.length} for this task.")
    return objective
