"""Position ids that differ between problems: coupled (Cho et al. 2024) and Abacus (McLeish et al.
2024). The task numbers the digits; the random start that trains every id is added here."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from arithjax.errors import InputError
from arithjax.models.layout import LeftPadded, SingleStack
from arithjax.models.settings import TransformerSettings
from arithjax.tasks.base import TokenTask

_NO_ID = -1


def position_ids(
    config: TransformerSettings,
    layout: SingleStack,
    task: TokenTask,
    prompt: Array,
    key: PRNGKeyArray | None,
) -> Int[Array, "batch position"] | None:
    """None where a position's id is its index. Without a `key`, the start is that of tests."""
    if not config.takes_ids:
        return layout.indices(prompt) if isinstance(layout, LeftPadded) else None
    rows, slot = config.max_length or layout.length, task.first_falling_slot
    # Where the answer's ids fall, they fall from the token before its first digit.
    falling = slot is not None and config.positions == "coupled" and not config.eoi_at_start
    highest = task.highest_position_id(falling=falling)
    if rows < highest + 2:
        raise InputError(f"model.max_length must be at least {highest + 2} for this task.")
    numbered = task.position_ids(prompt, config.positions)
    ids = layout.arrange(prompt, *numbered, marks=(_NO_ID, 0, _NO_ID))[:, : layout.length]
    if falling:
        first = layout.answer_start + (slot or 0)
        ids = ids.at[:, layout.answer_start - 1 : first].set(ids[:, first, None] + 1)
    room = rows - ids.max(axis=1, keepdims=True)
    if config.positions == "abacus":
        offset = 0 if key is None else jax.random.randint(key, (), 0, room.min())
        return jnp.where(ids > 0, ids + offset, 0)
    # Tests take the middle ids, which train most often.
    start = (rows - highest) // 2 if key is None else jax.random.randint(key, room.shape, 1, room)
    return jnp.where(ids == _NO_ID, 0, ids + start)
