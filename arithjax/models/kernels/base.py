"""What a kernel is asked for, and how it says what it can compute."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from arithjax.models.functions import Params
from arithjax.models.hooks import Hooks, Rows
from arithjax.models.layout import Layout
from arithjax.models.precision import Precision
from arithjax.models.transformer import Transformer
from arithjax.tasks.tokens import Choices

# From the tokens in the answer's place, a function that gives the logits of some rows. None stands
# for all of the plan's.
Reader = Callable[[Int[Array, "batch answer"]], Callable[[Rows | None], Float[Array, "row vocab"]]]
# From a cache, the answer so far and an index: the next cache, and that answer token's logits.
Stepper = Callable[[Any, Array, Array], tuple[Any, Float[Array, "batch vocab"]]]

# Stands for every value of a setting.
ANY = None
# These shape the weights, or go through the layers that work row by row.
_OF_WEIGHTS = (
    "d_model",
    "n_heads",
    "d_mlp",
    "max_length",
    "eoi_at_start",
    "initializer",
    "init_scale",
)
_ROW_WISE = ("activation", "norm_type", "biases", "gated_mlp", "tie_embeddings", "dropout")
COMMON_SETTINGS: Mapping[str, Collection[Any] | None] = dict.fromkeys(_OF_WEIGHTS + _ROW_WISE, ANY)


class Plan(NamedTuple):
    """What a caller promises to read, so that a kernel can leave the rest out.

    Attributes:
      examples: the batch size.
      positions: the only ones whose logits are read.
      rows: how many (example, position) pairs are read of each input.
      answers: the tokens that can stand at each place of the answer. By default any.
      masked: whether <mask> can stand at `positions` too, and only the rows that hold it are read.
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
    """

    name: ClassVar[str]
    settings: ClassVar[Mapping[str, Collection[Any] | None]]

    def __init__(
        self, config: Transformer, layout: Layout, precision: Precision, plan: Plan
    ) -> None:
        self.config, self.layout, self.precision, self.plan = config, layout, precision, plan

    @classmethod
    def computes(cls, config: Transformer) -> bool:
        """False for any value that it does not list, and any setting that it has not heard of."""
        # A subclass's own settings can reach only its parts.
        names = [field.name for field in dataclasses.fields(Transformer)]
        listed = ((cls.settings.get(name, ()), getattr(config, name)) for name in names)
        return all(values is ANY or value in values for values, value in listed)

    @classmethod
    def takes(cls, layout: Layout) -> bool:
        return True

    @abc.abstractmethod
    def supports(self, hooks: Hooks) -> bool:
        """Whether it can record and edit all that `hooks` ask for."""

    def pays_off(self) -> bool:
        return True

    def slice_count(self) -> int:
        """Returns how many slices a loss should cut the plan's rows into. More than one suits
        only a kernel that computes no rows but those that are read."""
        return 1

    @abc.abstractmethod
    def reader(self, params: Params, prompt: Prompt, hooks: Hooks) -> Reader:
        """Does the work that needs no answer."""

    def stepper(self, params: Params, given: Prompt, hooks: Hooks) -> tuple[Any, Stepper]:
        return uncached(self.reader(params, given, hooks), self.layout)


def with_biases(attention: Params) -> Params:
    """Zeros, where `model.biases` is false. The compiler drops them."""
    return {
        name: {"bias": jnp.zeros(dense["kernel"].shape[1], dense["kernel"].dtype)} | dense
        for name, dense in attention.items()
    }


def uncached(read: Reader, layout: Layout) -> tuple[Any, Stepper]:
    """A stepper that reads the whole sequence for each token."""

    def step(cache: Any, answer: Array, index: Array) -> tuple[Any, Array]:
        position = jnp.full(len(answer), layout.first_prediction + index)
        return cache, read(answer)(Rows(np.arange(len(answer)), position))

    return (), step
