"""A decoder as an argument of a compiled program, so that another setting compiles nothing."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.decoders.base import Decoder
from arithjax.decoders.shipped import BY_CERTAINTY, FIXED
from arithjax.decoders.state import Proposal, State
from arithjax.errors import InputError
from arithjax.programs import Frozen, frozen


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule:
    """The decoder at `index` in `family`, with `numbers` for those of its settings.

    Attributes:
      methods: by name, a user's as they behave now, which then stand in for the decoder's.
    """

    index: Any
    numbers: dict[str, Any]
    family: tuple[Decoder, ...] = dataclasses.field(metadata={"static": True})
    methods: tuple[tuple[str, Frozen], ...] = dataclasses.field(
        default=(), metadata={"static": True}
    )

    @classmethod
    def of(cls, decoder: Decoder) -> "Rule":
        """With every setting fixed."""
        return cls(np.int32(0), {}, (decoder,))

    def defines(self, method: str) -> bool:
        return getattr(type(self.family[0]), method) is not getattr(Decoder, method)

    def call(self, method: str, state: State) -> Any:
        """One of the decoder's, with its result checked."""
        if method in (methods := dict(self.methods)):
            return methods[method](self.numbers, state)
        branches = [functools.partial(_call, decoder, method) for decoder in self.family]
        return jax.lax.switch(self.index, branches, self.numbers, state)


def rule_for(decoder: Decoder, prompt: int, answer: int, vocab: int) -> Rule:
    """For problems of those sizes. Orders of one kind share a program."""
    kind = type(decoder)
    # Traced, a user's whole number would overflow, or make 2 ** -n zero, without a word.
    numbers = {
        name: np.float32(x) if isinstance(x, float) else np.int32(x)
        for name, x in decoder.settings.items()
        if isinstance(x, float)
        or (type(x) is int and (is_shipped(kind) or name == "tokens_per_step"))
    }
    kinds: Any = next((x for x in (FIXED, BY_CERTAINTY) if kind in x), (kind,))
    family = (_with(decoder if x is kind else x(), dict.fromkeys(numbers)) for x in kinds)
    rule = Rule(np.int32(kinds.index(kind)), numbers, tuple(family))
    if is_shipped(kind):
        return rule
    try:
        return _frozen(rule, prompt, answer, vocab)
    except (TypeError, ValueError, IndexError, AttributeError):
        # It needs a setting's value, as for an `if` or a shape. Any other error comes again.
        return _frozen(Rule.of(decoder), prompt, answer, vocab)


def _with(decoder: Decoder, settings: Mapping[str, Any]) -> Decoder:
    """Unchecked, since they may be traced."""
    other = copy.copy(decoder)
    vars(other).update(settings)
    return other


def _call(decoder: Decoder, method: str, numbers: Mapping[str, Any], state: State) -> Any:
    given = getattr(_with(decoder, numbers), method)(state)
    if method == "step_count":
        if given is None and type(decoder).remask is not Decoder.remask:
            raise InputError(f"The decoder {decoder.name!r} remasks, and needs step_count().")
        return None if given is None else jnp.maximum(jnp.asarray(given, jnp.int32), 1)
    found = None if given is None else jnp.asarray(given)
    if found is None or found.dtype != bool or found.shape != state.answer.shape:
        what = "None" if found is None else f"{found.dtype} of shape {found.shape}"
        raise InputError(
            f"{method}() of the decoder {decoder.name!r} must give a bool for each of the answer's "
            f"{len(state.answer)} positions, not {what}. `best(scores, count)` makes such a mask."
        )
    return found


def _frozen(rule: Rule, prompt: int, answer: int, vocab: int) -> Rule:
    like = jax.ShapeDtypeStruct
    tokens, flags = like((answer,), np.int32), like((answer,), bool)
    key = backend.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    before: Any = like((prompt,), np.int32), tokens, *[flags] * 3, like((), np.int32), key, tokens
    after: Any = tokens, like((answer,), np.float32), like((answer, vocab), np.float32)
    shown = dict.fromkeys(["step_count", "candidates"], State(*before))
    shown |= dict.fromkeys(["reveal", "remask"], Proposal(*before, *after))
    with backend.pinned():
        methods = tuple(
            (name, frozen(functools.partial(_call, rule.family[0], name), rule.numbers, state))
            for name, state in shown.items()
            if rule.defines(name)
        )
    return dataclasses.replace(rule, methods=methods)
