"""The decoder interface, for one problem."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxtyping import Array, ArrayLike, Bool

from arithjax.config.components import Component
from arithjax.decoders.state import Proposal, State


class Decoder(Component):
    """A decoder of your own, for masked diffusion. Subclass it with a `name`, and `reveal` or
    `candidates`. Its methods are in `jax.numpy`, for one problem.

    A subclass is a frozen dataclass: its annotated fields are its settings. One that is named
    `tokens_per_step` is set by that option of `Run.decode`.

    Attributes:
      sweep: by setting, the values that the analysis `sampling` tries.

    Example:
      >>> class Eager(arithjax.Decoder):
      ...     name = "eager"
      ...     nats: float = 9.0
      ...     def reveal(self, proposal):
      ...         return proposal.entropy < self.nats
      >>> mdm = arithjax.train("c2:mdm,tiny", "runs/mdm")
      >>> [int(mdm.decode("1+2", decoder=x).passes[0, 0]) for x in ("eager", Eager(nats=0))]
      [1, 8]
    """

    kind = "decoder"
    sweep: ClassVar[Mapping[str, Sequence[Any]]] = {}

    def candidates(self, state: State) -> Bool[Array, " answer"]:
        """Before a pass, the masked positions whose logits are needed. By default all.

        Args:
          state: an `arithjax.decoders.State`.
        """
        return state.masked

    def reveal(self, proposal: Proposal) -> Bool[Array, " answer"]:
        """After the pass, the candidates to fill in. By default all; if it gives none, the most
        confident one is filled in.

        Args:
          proposal: an `arithjax.decoders.Proposal`.
        """
        return proposal.candidates

    def remask(self, proposal: Proposal) -> Bool[Array, " answer"]:
        """The visible positions to mask again, which needs a `step_count`. By default none.

        Args:
          proposal: as for `reveal`.
        """
        return proposal.masked

    def step_count(self, state: State) -> ArrayLike | None:
        """How many steps to take. One that has no candidates then costs no pass, and the last
        reveals all that is left. By default None: each step is a pass, until nothing is masked.

        Args:
          state: before the first step.
        """
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """Its fields, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
