"""Numbers each token by the place of its digit, for coupled and Abacus positions."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from arithjax.errors import InputError
from arithjax.tasks.integers.format import Format


def number_digits(
    form: Format, prompt: Int[Array, "batch prompt"], *, by_significance: bool
) -> tuple[Int[Array, "batch prompt"], Int[Array, "batch answer"]]:
    """Digits count from 1, from the ones digit or as written. Symbols are 0, and padding -1."""
    at = jnp.arange(form.prompt_length)[None]
    is_digit = prompt < form.base
    if form.bare:
        places = is_digit.astype(jnp.int32)
    elif by_significance and form.highest_first:
        places = jax.lax.cummin(jnp.where(is_digit, at.size, at), axis=1, reverse=True) - at
    else:
        places = at - jax.lax.cummax(jnp.where(is_digit, -1, at), axis=1)

    shifting = form.answer_highest_first or form.signed
    if by_significance and shifting and not (form.zero_padded or form.aligned):
        raise InputError(
            "model.positions=coupled must know each answer digit's place in advance: give the task "
            "zero_padded = True or, if it has no sign, set task.answer_order=lsd_first."
        )
    slot = np.arange(form.answer_length)[None]
    extent = jnp.asarray(form.token_spec.answer_extent(prompt))[:, None]
    if by_significance and form.answer_highest_first:
        answer = extent - (not form.zero_padded) - slot
    else:
        answer = jnp.asarray(slot + 1 - form.sign_slots)
    answer = jnp.where(slot < form.sign_slots, 0, answer)
    return (
        jnp.where(form.vocabulary.is_padding(prompt), -1, places),
        jnp.where(slot < extent, answer, -1),
    )
