"""Turns a model's logits into answers: greedily from the left, or by unmasking them in turn."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from arithjax.models.hooks import Rows
from arithjax.models.kernels import Plan
from arithjax.models.network import BoundModel
from arithjax.objectives.masking import ranks
from arithjax.randomness import problem_keys
from arithjax.tasks.tokens import EOS, PAD, Problems


class Decoded(NamedTuple):
    """Answers, and for each token the step that filled it and the probability it had.

    Each is a NumPy or JAX array of shape (..., problem, answer position). Where the logits were
    not finite, the token is <mask>.
    """

    answer: Any
    order: Any
    confidence: Any


def _confidence(probs: Array) -> Array:
    return probs.max(axis=-1)


def _others(probs: Array) -> Array:
    """All but the highest. That rounds to 1 long before these round to 0, and ties would quietly
    decode from left to right."""
    return jnp.where(jax.nn.one_hot(probs.argmax(axis=-1), probs.shape[-1], dtype=bool), 0, probs)


def _confidence_less_1(probs: Array) -> Array:
    return -_others(probs).sum(axis=-1)


def _margin_less_1(probs: Array) -> Array:
    return _confidence_less_1(probs) - _others(probs).max(axis=-1)


def _negative_entropy(probs: Array) -> Array:
    return -jax.scipy.special.entr(probs).sum(axis=-1)


# Decoders that fill the position of highest certainty next, from probabilities (..., vocab).
CERTAINTY = {
    "confidence": _confidence_less_1,
    "margin": _margin_less_1,
    "entropy": _negative_entropy,
}
FIXED_ORDERS = ("random", "left_to_right", "right_to_left")
UNMASKING_ORDERS = (*FIXED_ORDERS, *CERTAINTY)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Order:
    """One of CERTAINTY or of FIXED_ORDERS. Its `index` there may be traced."""

    index: Any
    by_certainty: bool = field(metadata={"static": True})

    @classmethod
    def named(cls, name: str) -> "Order":
        names = list(CERTAINTY if name in CERTAINTY else FIXED_ORDERS)
        return cls(np.int32(names.index(name)), name in CERTAINTY)


def greedy(model: BoundModel, prompt: Array) -> Decoded:
    spec = model.layout.spec
    cache, step = model.stepper(prompt, _plan(model, len(prompt), len(prompt)))

    def emit(carry: tuple[Any, Array], index: Array) -> tuple[tuple[Any, Array], Array]:
        cache, answer = carry
        cache, logits = step(cache, answer, index)
        probs = _answer_probs(model, logits)
        token, confidence = probs.argmax(axis=1), _confidence(probs)
        if spec.answers_end:
            ended = (answer == spec.vocabulary[EOS]).any(axis=1)
            ended |= index >= spec.answer_extent(prompt)
            token = jnp.where(ended, spec.vocabulary[PAD], token)
            confidence = jnp.where(ended, 1, confidence)
        return (cache, answer.at[:, index].set(token.astype(answer.dtype))), confidence

    indices = jnp.arange(spec.answer_length)
    blank = jnp.zeros((len(prompt), len(indices)), prompt.dtype)
    (_, answer), confidence = jax.lax.scan(emit, (cache, blank), indices)
    return _without_nan(model, Decoded(answer, blank + indices[None], confidence.T))


def at_once(model: BoundModel, prompt: Array) -> Decoded:
    """All tokens in one pass of a causal model that reads none of them."""
    spec = model.layout.spec
    order = jnp.zeros((len(prompt), spec.answer_length), prompt.dtype)
    logits = model.logits(prompt, model.blank(order))
    probs = _answer_probs(model, logits.reshape(order.size, -1)).reshape(logits.shape)
    token, confidence = probs.argmax(axis=2).astype(prompt.dtype), _confidence(probs)
    if spec.answers_end:
        is_end = token == spec.vocabulary[EOS]
        ended = is_end.cumsum(axis=1) > is_end
        ended |= np.arange(spec.answer_length)[None] >= spec.answer_extent(prompt)[:, None]
        token = jnp.where(ended, spec.vocabulary[PAD], token)
        confidence = jnp.where(ended, 1, confidence)
    return _without_nan(model, Decoded(token, order, confidence))


def solved_greedily(model: BoundModel, problems: Problems) -> Bool[Array, " batch"]:
    """Greedy decoding is right exactly when each token is right after the true ones before it."""
    answer, choices = jnp.asarray(problems.answer), model.network.task.answer_choices
    plan = Plan(problems.size, model.layout.answer_positions, answer.size, choices)
    probs = _answer_probs(model, model.reader(problems.prompt, plan)(answer)(None))
    right = (probs.argmax(axis=1) == answer.T.ravel()) & ~jnp.isnan(_confidence(probs))
    padding = model.layout.spec.vocabulary.is_padding(answer)
    return (right.reshape(-1, problems.size).T | padding).all(axis=1)


def unmask(
    model: BoundModel, prompt: Array, key: PRNGKeyArray, decoder: Order, tokens_per_step: int
) -> Decoded:
    layout, batch, length = model.layout, len(prompt), model.layout.spec.answer_length
    per_step = min(tokens_per_step, length)
    # An order that is known beforehand needs the logits of only the next positions.
    width = length if decoder.by_certainty else per_step
    read = model.reader(prompt, _plan(model, batch, batch * width)._replace(masked=True))
    examples = np.arange(batch)[:, None]
    order = None if decoder.by_certainty else _fixed_order(key, decoder.index, prompt, length)

    def fill_next(state: Decoded, step: Array) -> tuple[Decoded, None]:
        masked, left = state.answer == model.mask, length - step * per_step
        if order is None:
            index = jnp.argsort(~masked, axis=1, stable=True)
        else:
            # A slice that would run past the end is moved back, onto positions already filled.
            index = jax.lax.dynamic_slice_in_dim(order, step * per_step, width, axis=1)
        logits_of = read(state.answer)

        def score(column: Array, probs: Array) -> Array:
            logits = logits_of(Rows(examples[:, 0], layout.first_prediction + index[:, column]))
            return probs.at[:, column].set(_answer_probs(model, logits).astype(probs.dtype))

        # A candidate at a time, so that the table kernel does no work for filled positions.
        unscored = jnp.zeros((batch, width, layout.vocab_size), state.confidence.dtype)
        probs = jax.lax.fori_loop(0, left if decoder.by_certainty else width, score, unscored)
        fill = masked[examples, index]
        if decoder.by_certainty:
            certainty = jax.lax.switch(decoder.index, list(CERTAINTY.values()), probs)
            fill &= ranks(jnp.where(fill, -certainty, jnp.inf)) < per_step
        target = jnp.where(fill, index, length)

        def write(old: Array, new: Array) -> Array:
            return old.at[examples, target].set(new.astype(old.dtype), mode="drop")

        return Decoded(*map(write, state, (probs.argmax(axis=2), step, _confidence(probs)))), None

    blank = jnp.zeros((batch, length), prompt.dtype)
    start = Decoded(blank + model.mask, blank, blank.astype(jnp.float32))
    if layout.spec.pads_per_unused_slot:
        # The prompt says which slots are padding, and no position attends to those.
        unused = np.arange(length)[None] >= layout.spec.answer_extent(prompt)[:, None]
        answer = jnp.where(unused, layout.spec.vocabulary[PAD], start.answer)
        start = start._replace(answer=answer, confidence=unused.astype(jnp.float32))
    return _without_nan(
        model, jax.lax.scan(fill_next, start, jnp.arange(-(-length // per_step)))[0]
    )


def _fixed_order(key: PRNGKeyArray, index: Array, prompt: Array, length: int) -> Array:
    draw = jax.vmap(lambda key: jax.random.uniform(key, (length,), jnp.float32))
    forward = jnp.tile(jnp.arange(length), (len(prompt), 1))
    return jax.lax.select_n(
        index, ranks(draw(problem_keys(key, prompt))), forward, forward[:, ::-1]
    )


def _plan(model: BoundModel, examples: int, rows: int) -> Plan:
    """A decoder can put any of the answer's tokens anywhere."""
    spec = model.layout.spec
    choices = (spec.answer_alphabet,) * spec.answer_length
    return Plan(examples, model.layout.answer_positions, rows, choices)


def _answer_probs(
    model: BoundModel, logits: Float[Array, "row vocab"]
) -> Float[Array, "row vocab"]:
    """Probabilities among the tokens that an answer can hold, so never <mask>."""
    layout, tokens = model.layout, np.arange(model.layout.vocab_size)
    allowed = np.isin(tokens, layout.spec.answer_alphabet)
    # There an <eos>, or the prompt, says where padding stands.
    if layout.causal or layout.spec.pads_per_unused_slot:
        allowed &= ~layout.spec.vocabulary.is_padding(tokens)
    return jax.nn.softmax(jnp.where(allowed[None], logits, -jnp.inf))


def _without_nan(model: BoundModel, decoded: Decoded) -> Decoded:
    """The argmax of NaN is 0, which would read as a digit."""
    return decoded._replace(
        answer=jnp.where(jnp.isnan(decoded.confidence), model.mask, decoded.answer)
    )
