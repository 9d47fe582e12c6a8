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
    """Addition alone, and from the step `switch` on subtraction alone."""

    name = "addition_then_subtraction"

    digits: int = bounded(2, 1, 64)
    switch: int = bounded(2000, 0, MAX_STEPS)

    def parts(self) -> dict[str, TokenTask]:
        return {
            "addition": Addition(digits=self.digits, max_carries=None),
            "subtraction": Subtraction(digits=self.digits),
        }

    def weights(self, step: Array) -> dict[str, Any]:
        return {"addition": step < self.switch, "subtraction": step >= self.switch}
