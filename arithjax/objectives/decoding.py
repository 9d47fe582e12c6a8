"""Turns logits into tokens, and decodes a causal model: from the left, or all at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from arithjax.cost import about
from arithjax.decoders.rule import Rule
from arithjax.models.kernels import Plan
from arithjax.models.network import BoundModel
from arithjax.randomness import problem_keys
from arithjax.tasks.tokens import EOS, PAD, Problems

NO_LIMIT = np.iinfo(np.int32).max
UNFILLED = -1


class Decoded(NamedTuple):
    """Answers, and for each token the pass that last filled it and the probability it had.

    Each is a NumPy or JAX array of shape (..., problem, answer position), with any axis of samples
    after the problem's. Where the logits were not finite, the token is <mask>.
    """

    answer: Any
    order: Any
    confidence: Any

    @property
    def passes(self) -> Any:
        """How many forward passes each answer took."""
        return self.order.max(axis=-1) + 1


class Decoding(NamedTuple):
    """How to decode. Its numbers may be traced.

    Attributes:
      rule: the decoder, unless the model is causal.
      temperature: None is 0, in a program that cannot sample.
      sample: (batch,), which of its problem's samples each row is. None is the first.
      truth: the true answers, if it only matters which problems are solved. Unmasking then gives
        a problem up at its first wrong token.
    """

    rule: Rule | None = None
    temperature: Any = None
    sample: Any = None
    max_passes: Any = NO_LIMIT
    truth: Any = None


def greedy(model: BoundModel, prompt: Array, key: PRNGKeyArray, how: Decoding) -> Decoded:
    spec = model.layout.spec
    cache, step = model.stepper(prompt, plan_for(model, len(prompt), len(prompt)))
    keys, indices = sample_keys(model, prompt, key, how), np.arange(spec.answer_length)

    def is_unfinished(carry: tuple[Array, Any, Array, Array]) -> Array:
        index, _, answer, _ = carry
        if not spec.answers_end:
            return index < len(indices)
        has_ended = ((answer == spec.vocabulary[EOS]) & (indices < index)[None]).any(axis=1)
        return (~has_ended & (index < spec.answer_extent(prompt))).any()

    def emit(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        index, cache, answer, odds = carry
        cache, logits = step(cache, answer, index)
        token, own = choose(answer_logits(model, logits), how, lambda: fold_in(keys, index))
        return index + 1, cache, answer.at[:, index].set(token), odds.at[:, index].set(own)

    blank = jnp.zeros((len(prompt), len(indices)), jnp.int32)
    start = jnp.int32(0), cache, blank, blank.astype(jnp.float32)
    with about(len(indices)):
        *_, answer, log_odds = jax.lax.while_loop(is_unfinished, emit, start)
    return _until_the_end(model, prompt, how, answer, blank + indices[None], log_odds)


def at_once(model: BoundModel, prompt: Array, key: PRNGKeyArray, how: Decoding) -> Decoded:
    """All tokens in one pass of a causal model that reads none of them."""
    order = jnp.zeros((len(prompt), model.layout.spec.answer_length), prompt.dtype)
    keys, indices = sample_keys(model, prompt, key, how), jnp.arange(order.shape[1])

    def column(logits: Array, index: Array) -> tuple[Array, Array]:
        return choose(answer_logits(model, logits), how, lambda: fold_in(keys, index))

    answer, log_odds = jax.vmap(column, (1, 0), 1)(
        model.logits(prompt, model.blank(order)), indices
    )
    return _until_the_end(model, prompt, how, answer, order, log_odds)


def logits_after_truth(model: BoundModel, problems: Problems) -> Float[Array, "row vocab"]:
    """Returns each answer token's logits after the true tokens before it. The rows are every
    problem's first token, then every problem's second, and so on."""
    answer, choices = jnp.asarray(problems.answer), model.network.task.answer_choices
    plan = Plan(problems.size, model.layout.answer_positions, answer.size, choices)
    return model.reader(problems.prompt, plan)(answer)(None)


def solved_greedily(
    model: BoundModel, problems: Problems, logits: Float[Array, "row vocab"]
) -> Bool[Array, " batch"]:
    """Greedy decoding is right exactly when each token is right after the true ones before it.
    `logits` are from `logits_after_truth`."""
    answer = jnp.asarray(problems.answer)
    columns = answer_logits(model, logits).T
    highest = columns.max(axis=0)
    # This is `argmax`, in a form that a CPU computes on whole vectors.
    tokens = jnp.arange(len(columns), dtype=jnp.float32)[:, None]
    likeliest = jnp.where(columns == highest[None], tokens, jnp.inf).min(axis=0)
    right = (likeliest == answer.T.ravel()) & jnp.isfinite(highest)
    padding = model.layout.spec.vocabulary.is_padding(answer)
    return (right.reshape(-1, problems.size).T | padding).all(axis=1)


def plan_for(model: BoundModel, examples: int, rows: int) -> Plan:
    """A decoder can put any of the answer's tokens anywhere."""
    spec = model.layout.spec
    choices = (spec.answer_alphabet,) * spec.answer_length
    return Plan(examples, model.layout.answer_positions, rows, choices)


def answer_logits(
    model: BoundModel, logits: Float[Array, "row vocab"]
) -> Float[Array, "row vocab"]:
    """-inf for the tokens that no answer can hold, such as <mask>."""
    layout, tokens = model.layout, np.arange(model.layout.vocab_size)
    allowed = np.isin(tokens, layout.spec.answer_alphabet)
    # There an <eos>, or the prompt, says where padding stands.
    if layout.causal or layout.spec.pads_per_unused_slot:
        allowed &= ~layout.spec.vocabulary.is_padding(tokens)
    return jnp.where(allowed[None], logits, -jnp.inf).astype(jnp.float32)


def choose(
    logits: Float[Array, "row vocab"], how: Decoding, keys: Callable[[], PRNGKeyArray]
) -> tuple[Int[Array, " row"], Float[Array, " row"]]:
    """Each row's token, and its untempered log-odds: NaN if the logits are not finite."""

    def likeliest() -> Array:
        return logits.argmax(axis=1)

    def drawn() -> Array:
        # Less the highest, so that a low temperature cannot overflow.
        tempered = (logits - logits.max(axis=1, keepdims=True)) / how.temperature
        return jax.vmap(jax.random.categorical)(keys(), tempered)

    is_cold = how.temperature is None
    token = likeliest() if is_cold else jax.lax.cond(how.temperature > 0, drawn, likeliest)
    is_own = jax.nn.one_hot(token, logits.shape[1], dtype=bool)
    own = jnp.where(is_own, logits, 0).sum(axis=1)
    log_odds = own - jax.nn.logsumexp(jnp.where(is_own, -jnp.inf, logits), axis=1)
    return token.astype(jnp.int32), jnp.where(jnp.isfinite(own), log_odds, jnp.nan)


def sample_keys(model: BoundModel, prompt: Array, key: PRNGKeyArray, how: Decoding) -> PRNGKeyArray:
    """For each row, from its sample's index and its tokens, however much padding follows them."""
    tokens = jnp.where(model.layout.spec.vocabulary.is_padding(prompt), 0, prompt + 1)
    return fold_in(problem_keys(key, tokens), 0 if how.sample is None else how.sample)


def fold_in(keys: PRNGKeyArray, data: Any) -> PRNGKeyArray:
    """By row."""
    return jax.vmap(jax.random.fold_in)(keys, jnp.broadcast_to(data, keys.shape))


def finished(model: BoundModel, answer: Array, order: Array, log_odds: Array) -> Decoded:
    """The argmax of NaN is 0, which would read as a digit."""
    answer = jnp.where(jnp.isnan(log_odds), model.mask, answer)
    return Decoded(answer, order, jax.nn.sigmoid(log_odds))


def _until_the_end(
    model: BoundModel, prompt: Array, how: Decoding, answer: Array, order: Array, log_odds: Array
) -> Decoded:
    """The pass that ends an answer also fills its padding in."""
    spec = model.layout.spec
    if spec.answers_end:
        is_end = answer == spec.vocabulary[EOS]
        ended = is_end.cumsum(axis=1) > is_end
        ended |= np.arange(spec.answer_length)[None] >= spec.answer_extent(prompt)[:, None]
        answer = jnp.where(ended, spec.vocabulary[PAD], answer)
        order = jnp.minimum(order, (~ended).sum(axis=1, keepdims=True) - 1)
        log_odds = jnp.where(ended, jnp.inf, log_odds)
    is_filled = order < how.max_passes
    answer, order = jnp.where(is_filled, answer, model.mask), jnp.where(is_filled, order, UNFILLED)
    return finished(model, answer, order, jnp.where(is_filled, log_odds, -jnp.inf))
