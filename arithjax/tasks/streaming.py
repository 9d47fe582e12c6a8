"""Fresh problems from all that a task has. Its answers are Python's, so the host makes them."""

import functools
import random

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.tasks.base import Task, count_of, within
from arithjax.tasks.format import Operands
from arithjax.tasks.sampling import Source
from arithjax.tasks.tokens import Problems


class StreamSource:
    """Never draws the `barred` problems. A fixed set still comes from the task's pool."""

    def __init__(self, task: Task, pooled: Source, barred: Problems) -> None:
        self._task, self.fixed_set = task, pooled.fixed_set
        self._barred = set(task.decode(barred))

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        task = self._task
        drawn = (within(task, x) and x not in self._barred for x in task.decode(problems))
        return np.fromiter(drawn, bool)

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        backend.require_cpu("data.stream")
        lengths = self._task.format.prompt_length, self._task.format.answer_length
        shapes = Problems(*(jax.ShapeDtypeStruct((size, n), "int32") for n in lengths))
        on_host = functools.partial(self._draw, size)
        return jax.pure_callback(
            on_host, shapes, jax.random.key_data(key), vmap_method="sequential"
        )

    def _draw(self, size: int, key: np.ndarray) -> Problems:
        task, form = self._task, self._task.format
        bits = random.Random(np.asarray(key, "<u4").tobytes()).getrandbits
        sizes = [(values, count_of([values])) for values in task.operands()]
        problems, answers = list[Operands](), list[int]()
        while len(problems) < size:
            operands = tuple(values[bits(n.bit_length() + 32) % n] for values, n in sizes)
            answer = int(task.answer(*operands))
            # The format was measured on the pool, and a rare answer may not fit it.
            if operands not in self._barred and form.holds(answer):
                problems.append(operands)
                answers.append(answer)
        return form.encode(problems, answers)
