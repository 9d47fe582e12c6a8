"""What a kernel is asked for, and how it says what it can compute."""

import abc
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from arithjax.config.schema import TransformerConfig
from arithjax.models.functions import ACTIVATIONS, Params
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.layout import Layout
from arithjax.models.precision import Precision
from arithjax.tasks.format import Choices

# From the tokens in the answer's place, a function that gives the logits of some rows. None stands
# for all of the plan's.
Reader = Callable[[Int[Array, "batch answer"]], Callable[[Rows | None], Float[Array, "row vocab"]]]
# From a cache, the answer so far and an index: the next cache, and that answer token's logits.
Stepper = Callable[[Any, Array, Array], tuple[Any, Float[Array, "batch vocab"]]]

# Stands for every value of a setting.
ANY = None
# What all kernels compute: these shape the weights, or go through the shared functions.
COMMON_SETTINGS: Mapping[str, Collection[Any] | None] = {
    **dict.fromkeys(
        ("d_model", "n_heads", "d_mlp", "max_length", "eoi_at_start", "initializer", "init_scale"),
        ANY,
    ),
    "activation": ACTIVATIONS.keys(),
}


class Plan(NamedTuple):
    """What a caller promises to read, so that a kernel can leave the rest out.

    Attributes:
      examples: the batch size.
      positions: the only ones whose logits are read.
      rows: how many (example, position) pairs are read of each input.
      answers: the tokens that can stand at each place of the answer. By default any.
      masked: whether <mask> can stand there too, and only the rows that hold it are read.
    """

    examples: int
    positions: range
    rows: int
    answers: Choices | None = None
    masked: bool = False

    def all_rows(self) -> Rows:
        """Every example at the first position, then at the second, and so on."""
        example = np.tile(np.arange(self.examples), len(self.positions))
        return Rows(example, np.repeat(self.positions, self.examples))


class Prompt(NamedTuple):
    """A batch's prompts, and what follows from them alone.

    Attributes:
      ids, present: (batch, position), where ids are not the indices, or not all can be attended to.
      memory: the encoder's states, if they are already known.
    """

    tokens: Array
    ids: Array | None = None
    present: Array | None = None
    memory: Array | None = None


class Kernel(abc.ABC):
    """The Flax model's function of the same parameters, for a fraction of its work.

    Attributes:
      settings: for each model setting, the values that it computes.
      sites: the activations that it can read and edit.
    """

    name: ClassVar[str]
    settings: ClassVar[Mapping[str, Collection[Any] | None]]
    sites: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, config: TransformerConfig, layout: Layout, precision: Precision, plan: Plan
    ) -> None:
        self.config, self.layout, self.precision, self.plan = config, layout, precision, plan

    @classmethod
    def computes(cls, config: TransformerConfig) -> bool:
        """False for any value that it does not list, and any setting that it has not heard of."""
        listed = ((cls.settings.get(name, ()), value) for name, value in vars(config).items())
        return all(values is ANY or value in values for values, value in listed)

    @classmethod
    def takes(cls, layout: Layout) -> bool:
        return True

    def pays_off(self) -> bool:
        return True

    @abc.abstractmethod
    def reader(self, params: Params, prompt: Prompt, hooks: Hooks) -> Reader:
        """Does the work that needs no answer."""

    def stepper(self, params: Params, given: Prompt, hooks: Hooks) -> tuple[Any, Stepper]:
        return uncached(self.reader(params, given, hooks), self.layout)


def uncached(read: Reader, layout: Layout) -> tuple[Any, Stepper]:
    """A stepper that reads the whole sequence for each token."""

    def step(cache: Any, answer: Array, index: Array) -> tuple[Any, Array]:
        position = jnp.full(len(answer), layout.first_prediction + index)
        return cache, read(answer)(Rows(np.arange(len(answer)), position))

    return (), step
