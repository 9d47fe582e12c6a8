"""Fresh problems from all that a task has. Its answers are Python's, so the host makes them."""

import functools
import threading

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.tasks.base import TokenTask
from arithjax.tasks.sampling import Source
from arithjax.tasks.tokens import Problem, Problems

# NumPy lets go of the GIL at every draw, and devices that drew together would fight for it.
_DRAWING = threading.Lock()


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
        bits = jax.random.key_data(key)
        return jax.pure_callback(on_host, shapes, bits, vmap_method="expand_dims")

    def _draw(self, size: int, keys: np.ndarray) -> Problems:
        """One call does for all the keys (..., 2) that are vmapped together."""
        seeds = (key.tobytes() for key in np.asarray(keys, "<u4").reshape(-1, 2))
        with _DRAWING:
            drawn = [self._task.fresh_problems(seed, size, self._is_free) for seed in seeds]
        shape = *keys.shape[:-1], size, -1
        return Problems(*(np.reshape(part, shape) for part in zip(*drawn, strict=True)))

    def _is_free(self, problem: Problem) -> bool:
        return problem not in self._barred
