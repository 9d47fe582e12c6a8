"""Addition modulo a number. With `base` equal to the modulus, each residue is one token."""

import warnings
from collections.abc import Sequence

from arithjax.config.fields import bounded
from arithjax.tasks.base import Features, Task

_PRESET_MODULUS = 113


class ModularAddition(Task):
    name = "modular_addition"
    symbol = "+"
    zero_padded = True

    modulus: int = bounded(_PRESET_MODULUS, 2, 10**30)

    def __post_init__(self) -> None:
        if self.base == _PRESET_MODULUS != self.modulus:
            warnings.warn(
                f"task.modulus is {self.modulus}, but task.base is still {self.base}. For one "
                f"token a residue, set task.base={self.modulus} too.",
                stacklevel=1,
            )

    def operands(self) -> Sequence[range]:
        return [range(self.modulus)] * 2

    def answer(self, a: int, b: int) -> int:
        return (a + b) % self.modulus

    def features(self, a: int, b: int) -> Features:
        return {"wraps": int(a + b >= self.modulus)}
