"""Decodes masked diffusion: forward passes, each of which reveals what a decoder chooses."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from arithjax.cost import about
from arithjax.decoders import Proposal, State
from arithjax.models.hooks import Rows
from arithjax.models.network import BoundModel
from arithjax.objectives import decoding
from arithjax.objectives.decoding import Decoded, Decoding, fold_in
from arithjax.randomness import problem_keys
from arithjax.tasks.tokens import MAX_LENGTH, PAD


class _Progress(NamedTuple):
    """A problem's `passes` leave out the steps at which it needed no logits."""

    step: Int[Array, ""]
    answer: Int[Array, "batch answer"]
    order: Int[Array, "batch answer"]
    log_odds: Float[Array, "batch answer"]
    passes: Int[Array, " batch"]
    is_active: Bool[Array, " batch"]


def unmask(model: BoundModel, prompt: Array, key: PRNGKeyArray, how: Decoding) -> Decoded:
    rule, spec = how.rule, model.layout.spec
    assert rule is not None
    batch, length = len(prompt), spec.answer_length
    # An order that is known beforehand needs the logits of only the next positions.
    rows = batch * length if rule.defines("reveal") else batch
    read = model.reader(prompt, decoding.plan_for(model, batch, rows)._replace(masked=True))
    keys = decoding.sample_keys(model, prompt, key, how)
    random_rank = _random_rank(prompt, key, how, length)
    writable = np.arange(length)[None] < spec.answer_extent(prompt)[:, None]

    def state_of(now: _Progress) -> State:
        masked, step = now.answer == model.mask, jnp.full(batch, now.step)
        # The keys below MAX_LENGTH draw each position's token.
        own = fold_in(fold_in(keys, step), MAX_LENGTH)
        return State(prompt, now.answer, masked, writable, masked, step, own, random_rank)

    def chosen(method: str, state: State) -> Any:
        return jax.vmap(functools.partial(rule.call, method))(state)

    def take_step(now: _Progress) -> _Progress:
        state = state_of(now)
        candidates = state.masked & chosen("candidates", state)
        if steps is None:
            is_last, has_none = jnp.zeros((batch, 1), bool), ~_any(candidates)
            candidates |= state.masked & has_none
        else:
            is_last, has_none = (now.step == steps - 1)[:, None], jnp.zeros((batch, 1), bool)
            candidates |= state.masked & is_last
        is_active = now.is_active & ~(candidates.any(axis=1) & (now.passes >= how.max_passes))
        state = dataclasses.replace(state, candidates=candidates & is_active[:, None])
        proposal = _propose(model, read(now.answer), state, now, fold_in(keys, now.step), how)

        revealed = state.candidates & ((chosen("reveal", proposal) & ~has_none) | is_last)
        revealed |= _most_confident(proposal) & ~_any(revealed)
        answer = jnp.where(revealed, proposal.token, now.answer)
        if rule.defines("remask"):
            visible = writable & ~state.masked & is_active[:, None] & ~is_last
            answer = jnp.where(visible & chosen("remask", proposal), model.mask, answer)
        goes_on = (answer == model.mask).any(axis=1) | rule.defines("remask")
        if how.truth is not None and not rule.defines("remask"):
            goes_on &= ~(revealed & (answer != how.truth)).any(axis=1)
        return _Progress(
            now.step + 1,
            answer,
            jnp.where(revealed, now.passes[:, None], now.order),
            jnp.where(revealed, proposal.log_odds, now.log_odds),
            now.passes + revealed.any(axis=1),
            is_active & goes_on & ~is_last[:, 0],
        )

    # Where the prompt says which slots are padding, no position attends to those.
    padding = spec.vocabulary[PAD] if spec.pads_per_unused_slot else model.mask
    start = _Progress(
        step=jnp.int32(0),
        answer=jnp.where(writable, model.mask, padding).astype(jnp.int32),
        order=jnp.full((batch, length), decoding.UNFILLED, jnp.int32),
        log_odds=jnp.where(writable, -jnp.inf, jnp.inf).astype(jnp.float32),
        passes=jnp.zeros(batch, jnp.int32),
        is_active=jnp.ones(batch, bool),
    )
    steps = chosen("step_count", state_of(start))
    with about(length):
        end = jax.lax.while_loop(lambda now: now.is_active.any(), take_step, start)
    return decoding.finished(model, end.answer, end.order, end.log_odds)


def _propose(
    model: BoundModel,
    logits_of: Callable[[Rows], Array],
    state: State,
    now: _Progress,
    keys: PRNGKeyArray,
    how: Decoding,
) -> Proposal:
    """A candidate of each problem at a time, so that the table kernel does no work for the rest."""
    layout, (batch, length) = model.layout, now.answer.shape
    examples = np.arange(batch)

    def score(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        pending, *found = carry
        index = pending.argmax(axis=1)
        rows = Rows(examples, layout.first_prediction + index)
        logits = decoding.answer_logits(model, logits_of(rows))
        new = False, *decoding.choose(logits, how, lambda: fold_in(keys, index)), logits
        at = examples, jnp.where(pending.any(axis=1), index, length)
        pairs = zip((pending, *found), new, strict=True)
        return tuple(old.at[at].set(x, mode="drop") for old, x in pairs)

    log_odds = jnp.where(state.masked, -jnp.inf, now.log_odds)
    unscored = jnp.zeros((batch, length, layout.vocab_size), jnp.float32)
    start: tuple[Array, ...] = state.candidates, now.answer, log_odds, unscored
    _, *found = jax.lax.while_loop(lambda carry: carry[0].any(), score, start)
    return Proposal(*vars(state).values(), *found)


def _most_confident(proposal: Proposal) -> Bool[Array, "batch answer"]:
    lowest = jnp.finfo(proposal.log_odds.dtype).min
    scores = jnp.where(proposal.candidates, jnp.maximum(proposal.log_odds, lowest), -jnp.inf)
    return proposal.candidates & jax.nn.one_hot(scores.argmax(axis=1), scores.shape[1], dtype=bool)


def _any(positions: Bool[Array, "batch answer"]) -> Bool[Array, "batch 1"]:
    return positions.any(axis=1, keepdims=True)


def _random_rank(prompt: Array, key: PRNGKeyArray, how: Decoding, length: int) -> Array:
    """The first sample has the order by which training's log is scored."""
    keys = problem_keys(key, prompt)
    if how.sample is not None:
        keys = jnp.where(how.sample == 0, keys, fold_in(keys, how.sample))
    draws = jax.vmap(lambda key: jax.random.uniform(key, (length,), jnp.float32))(keys)
    return jnp.argsort(draws, axis=1)
