"""A decoder as an argument of a compiled program, so that another setting compiles nothing."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.decoders.base import Decoder
from arithjax.decoders.shipped import BY_CERTAINTY, FIXED
from arithjax.decoders.state import Proposal, State
from arithjax.errors import InputError
from arithjax.programs import digest_of

_NUMBERS: dict[type, Any] = {int: np.int32, float: np.float32}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule:
    """The decoder at `index` in `family`, with `numbers` for those of its settings.

    Attributes:
      fingerprint: of a user's code, as it behaves now.
    """

    index: Any
    numbers: dict[str, Any]
    family: tuple[Decoder, ...] = dataclasses.field(metadata={"static": True})
    fingerprint: str = dataclasses.field(default="", metadata={"static": True})

    @classmethod
    def of(cls, decoder: Decoder) -> "Rule":
        """With every setting fixed."""
        return cls(np.int32(0), {}, (decoder,))

    def defines(self, method: str) -> bool:
        return getattr(type(self.family[0]), method) is not getattr(Decoder, method)

    def step_count(self, state: State) -> Array | None:
        decoder = self._members[0]
        count = decoder.step_count(state)
        if count is None and self.defines("remask"):
            raise InputError(f"The decoder {decoder.name!r} remasks, and needs step_count().")
        return None if count is None else jnp.maximum(jnp.asarray(count, jnp.int32), 1)

    def positions(self, method: str, state: State) -> Array:
        """What `candidates`, `reveal` or `remask` gives."""

        def of(decoder: Decoder) -> Callable[[State], Array]:
            return lambda state: _checked(decoder, method, state)

        return jax.lax.switch(self.index, list(map(of, self._members)), state)

    @property
    def _members(self) -> list[Decoder]:
        return [_with(decoder, self.numbers) for decoder in self.family]


def rule_for(decoder: Decoder, prompt: int, answer: int, vocab: int) -> Rule:
    """For problems of those sizes. Orders of one kind share a program."""
    settings, kind = decoder.settings.items(), type(decoder)
    numbers = {name: _NUMBERS[type(x)](x) for name, x in settings if _is_traceable(x)}
    kinds: Any = next((x for x in (FIXED, BY_CERTAINTY) if kind in x), (kind,))
    family = (_with(decoder if x is kind else x(), dict.fromkeys(numbers)) for x in kinds)
    rule = Rule(np.int32(kinds.index(kind)), numbers, tuple(family))
    if is_shipped(kind):
        return rule
    try:
        return _fingerprinted(rule, prompt, answer, vocab)
    except (TypeError, ValueError, IndexError):
        # It needs a setting's value, as for an `if` or a shape. Any other error comes again.
        return _fingerprinted(Rule.of(decoder), prompt, answer, vocab)


def _is_traceable(setting: Any) -> bool:
    return type(setting) in _NUMBERS and abs(setting) < 2**31


def _with(decoder: Decoder, settings: Mapping[str, Any]) -> Decoder:
    """Unchecked, since they may be traced."""
    other = copy.copy(decoder)
    vars(other).update(settings)
    return other


def _checked(decoder: Decoder, method: str, state: State) -> Array:
    given = getattr(decoder, method)(state)
    found = None if given is None else jnp.asarray(given)
    if found is None or found.dtype != bool or found.shape != state.answer.shape:
        what = "None" if found is None else f"{found.dtype} of shape {found.shape}"
        raise InputError(
            f"{method}() of the decoder {decoder.name!r} must give a bool for each of the answer's "
            f"{len(state.answer)} positions, not {what}. `best(scores, count)` makes such a mask."
        )
    return found


def _fingerprinted(rule: Rule, prompt: int, answer: int, vocab: int) -> Rule:
    def everything(rule: Rule, state: State, proposal: Proposal) -> Any:
        after = [rule.positions(method, proposal) for method in ("reveal", "remask")]
        return rule.step_count(state), rule.positions("candidates", state), after

    like = jax.ShapeDtypeStruct
    tokens, flags = like((answer,), np.int32), like((answer,), bool)
    key = backend.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    before: Any = like((prompt,), np.int32), tokens, *[flags] * 3, like((), np.int32), key, tokens
    after: Any = tokens, like((answer,), np.float32), like((answer, vocab), np.float32)
    lowered = backend.jit(everything).lower(rule, State(*before), Proposal(*before, *after))
    return dataclasses.replace(rule, fingerprint=digest_of(lowered.as_text()))
