"""Chooses the default size and interval of evaluations. The rule reads the config alone, so that a
run evaluates as many problems, at the same steps, on any machine."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arithjax.config.schema import Config

USUAL_EVERY = 250
USUAL_SIZE = 512
_LEAST_SIZE = 32
# An evaluation is affordable if it costs at most this share of the training between two of them.
_MOST_COST_SHARE = 0.1
# An evaluation that reads no more tokens than this is cheap, whatever the steps cost.
_CHEAP_TOKENS = 2**19
# Costs are counted in forward passes of one problem.
_PASSES_PER_GRADIENT = 3
# This is a rough allowance for decoding token by token, with cached keys and values.
_PASSES_PER_SCRATCHPAD = 4


def default_size(config: "Config") -> int:
    """Returns 512, halved until an evaluation every 250 steps is affordable, down to 32."""
    size = USUAL_SIZE
    while size > _LEAST_SIZE and _periods_to_afford(config, size) > 1:
        size //= 2
    return size


def default_every(config: "Config") -> int:
    """Returns the least multiple of 250 steps at which an evaluation is affordable."""
    return USUAL_EVERY * _periods_to_afford(config, config.eval_size)


def _periods_to_afford(config: "Config", size: int) -> int:
    """Returns how many periods of 250 steps must separate affordable evaluations of that size."""
    spec = config.task.token_spec
    # An evaluation decodes a training and a test set, and takes the loss of the test set.
    passes = size * (2 * _passes_to_decode(config) + 1)
    if passes * (spec.prompt_length + spec.answer_length) <= _CHEAP_TOKENS:
        return 1
    passes_per_period = USUAL_EVERY * config.batch_size * _PASSES_PER_GRADIENT
    return math.ceil(passes / (_MOST_COST_SHARE * passes_per_period))


def _passes_to_decode(config: "Config") -> int:
    objective = config.objective
    spec = config.task.token_spec
    if not objective.causal:
        return math.ceil(spec.answer_length / objective.tokens_per_step)
    # Without a scratchpad, one pass over the true answer tells whether greedy decoding finds it.
    return _PASSES_PER_SCRATCHPAD if spec.scratchpad_length else 1
