"""Fresh problems from all that a task has. Its answers are Python's, so the host makes them."""

import functools
import random

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from arithjax import backend
from arithjax.config.schema import DataConfig
from arithjax.tasks.base import Task, count_of
from arithjax.tasks.format import Operands
from arithjax.tasks.tokens import Problems


class StreamSource:
    """The fixed and the held-out set still come from the task's pool."""

    def __init__(self, task: Task, data: DataConfig) -> None:
        pooled = task.source(data)
        self._task, self.held_out, self.fixed_set = task, pooled.held_out, pooled.fixed_set
        self._barred = set(task.decode(self.held_out) if data.split == "disjoint" else ())

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        backend.require_cpu("data.stream")
        shapes = Problems(
            *(jax.ShapeDtypeStruct((size, x.shape[1]), "int32") for x in self.held_out)
        )
        on_host = functools.partial(self._draw, size)
        return jax.pure_callback(
            on_host, shapes, jax.random.key_data(key), vmap_method="sequential"
        )

    def _draw(self, size: int, key: np.ndarray) -> Problems:
        task, form = self._task, self._task.format
        bits = random.Random(np.asarray(key, "<u4").tobytes()).getrandbits
        sizes = [(values, count_of([values])) for values in task.operands()]
        # The format was measured on the pool, and a rare answer may not fit it.
        limit, problems, answers = form.base**form.answer_width, list[Operands](), list[int]()
        while len(problems) < size:
            operands = tuple(values[bits(n.bit_length() + 32) % n] for values, n in sizes)
            answer = int(task.answer(*operands))
            if (
                operands not in self._barred
                and abs(answer) < limit
                and (answer >= 0 or form.signed)
            ):
                problems.append(operands)
                answers.append(answer)
        return form.encode(problems, answers)
