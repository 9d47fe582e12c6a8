"""A curriculum that changes its task once, to show what is forgotten."""

from typing import Any

from jaxtyping import Array

from arithjax.config.fields import bounded
from arithjax.config.groups import MAX_STEPS
from arithjax.tasks.base import TokenTask
from arithjax.tasks.integers.addition import Addition
from arithjax.tasks.integers.subtraction import Subtraction
from arithjax.tasks.mixture import Mixture


class AdditionThenSubtraction(Mixture):
    """From the step `switch` on, addition keeps only the share `replay` of each batch."""

    name = "addition_then_subtraction"

    digits: int = bounded(2, 1, 64)
    switch: int = bounded(2000, 0, MAX_STEPS)
    replay: float = bounded(0.0, 0, 1)

    def parts(self) -> dict[str, TokenTask]:
        return {
            "addition": Addition(digits=self.digits, max_carries=None),
            "subtraction": Subtraction(digits=self.digits),
        }

    def weights(self, step: Array) -> dict[str, Any]:
        subtraction = (step >= self.switch) * (1 - self.replay)
        return {"addition": 1 - subtraction, "subtraction": subtraction}
