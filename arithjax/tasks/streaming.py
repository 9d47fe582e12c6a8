"""Fresh problems from all that a task has. Its answers are Python's, so the host makes them."""

import functools

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.tasks.base import TokenTask
from arithjax.tasks.sampling import Source
from arithjax.tasks.tokens import Problems


class StreamSource:
    """Never draws the `barred` problems. A fixed set still comes from the task's pool."""

    def __init__(self, task: TokenTask, pooled: Source, barred: Problems) -> None:
        self._task, self.fixed_set = task, pooled.fixed_set
        self._barred = set(task.decode(barred))

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        task = self._task
        drawn = (task.is_own_problem(x) and x not in self._barred for x in task.decode(problems))
        return np.fromiter(drawn, bool)

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        backend.require_cpu("data.stream")
        spec = self._task.token_spec
        lengths = spec.prompt_length, spec.answer_length
        shapes = Problems(*(jax.ShapeDtypeStruct((size, n), "int32") for n in lengths))
        on_host = functools.partial(self._draw, size)
        return jax.pure_callback(
            on_host, shapes, jax.random.key_data(key), vmap_method="sequential"
        )

    def _draw(self, size: int, key: np.ndarray) -> Problems:
        seed = np.asarray(key, "<u4").tobytes()
        return self._task.fresh_problems(seed, size, lambda problem: problem not in self._barred)
