"""The problems of a task that draws in `jax.numpy`, and so needs no host while it trains."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.errors import InputError
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.rejection import Filter
from arithjax.tasks.sampling import TaskSource
from arithjax.tasks.spelling import Words, shown, words_of
from arithjax.tasks.tokens import MAX_LENGTH, Problems

if TYPE_CHECKING:
    from arithjax.tasks.sequences.task import SequenceTask


class DeviceSource:
    """If `sealed`, it never draws the pool's test problems. Fixed sets are the pool's."""

    def __init__(self, task: "SequenceTask", pooled: TaskSource, *, sealed: bool) -> None:
        self._task, self.fixed_set, self.held_out = task, pooled.fixed_set, pooled.held_out
        self._filter = Filter(self._any, self.held_out, "data.held_out") if sealed else None

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return (
            self._filter.first_free(self._any, key, size) if self._filter else self._any(key, size)
        )

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        fits = np.fromiter(map(self._task.is_own_problem, self._task.decode(problems)), bool)
        return fits & self._filter.is_free(problems.prompt) if self._filter else fits

    def _any(self, key: PRNGKeyArray, size: int) -> Problems:
        prompt, answer, *scratchpad = _drawn(self._task, key, size)
        return Problems(prompt, jnp.hstack([*scratchpad, answer]))


def first_prompts(task: "SequenceTask", names: Words, count: int) -> list[Words]:
    """Once `draw` is seen to agree with `answer` and `scratchpad`. More draws begin with these."""
    drawn = jax.device_get(backend.jit(lambda: _drawn(task, key_for(0, Purpose.POOL), count))())
    if any(x.min() < 0 or x.max() >= len(names) for x in drawn):
        raise InputError(f"{task.name}.draw() must give indices into vocabulary().")
    prompts, *others = (list(map(tuple, np.array(names, object)[x].tolist())) for x in drawn)
    for method, given in zip((task.answer, task.scratchpad), others, strict=False):
        for prompt, words in zip(prompts, given, strict=True):
            if (true := words_of(method(prompt))) != words:
                raise InputError(
                    f"For {shown(prompt)}, {task.name}.{method.__name__}() gives {shown(true)} and "
                    f"draw() gives {shown(words)}. Mend one, or define sample() in place of draw()."
                )
    return prompts


def _drawn(task: "SequenceTask", key: PRNGKeyArray, size: int) -> list[Array]:
    count = 2 + task.use_scratchpad

    def one(key: PRNGKeyArray) -> list[Array]:
        given: Any = task.draw(key)
        parts = list(map(jnp.atleast_1d, given[:count])) if isinstance(given, tuple) else []
        if len(parts) < 2 or any(x.ndim > 1 or x.dtype.kind not in "biu" for x in parts):
            raise InputError(f"{task.name}.draw() must give (prompt, answer), as rows of integers.")
        if len(parts) < count:
            raise InputError(
                f"task.use_scratchpad needs {task.name} to define scratchpad(), and draw() to give "
                "it after the answer."
            )
        if (longest := max(map(len, parts))) > MAX_LENGTH:
            raise InputError(f"{task.name}.draw() gives {longest:,} tokens, over {MAX_LENGTH:,}.")
        return [part.astype(jnp.int32) for part in parts]

    return jax.vmap(one)(jax.random.split(key, size))
