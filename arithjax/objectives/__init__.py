"""Losses and decoders, over a model that gives the logits of the rows that are asked for."""

from arithjax.objectives.autoregressive import Autoregressive
from arithjax.objectives.base import Objective
from arithjax.objectives.decoding import Decoded
from arithjax.objectives.masked_diffusion import MaskedDiffusion
from arithjax.objectives.teacherless import Teacherless

__all__ = ["Autoregressive", "Decoded", "MaskedDiffusion", "Objective", "Teacherless"]
