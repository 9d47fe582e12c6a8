"""Addition of operands of varying length, tested on longer ones than it trains on."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.config.fields import bounded
from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.base import Features, Likelihood
from arithjax.tasks.hashing import some_of
from arithjax.tasks.integers.carries import HELD_OUT_ODDS, deal, fingerprint, is_first, is_reserved
from arithjax.tasks.integers.digits import digits_of, spell
from arithjax.tasks.integers.format import Format, Operands
from arithjax.tasks.integers.task import Task
from arithjax.tasks.sampling import TaskSource
from arithjax.tasks.tokens import EOS, PAD, Problems


class VariableAddition(Task):
    name = "variable_addition"
    symbol = "+"
    accuracy_by: ClassVar = ("digits", "lengths")
    contrast = variable = "carry_in"

    min_digits: int = bounded(1, 1, 64)
    digits: int = bounded(8, 1, 64)
    test_digits: int = bounded(16, 1, 255)

    def __post_init__(self) -> None:
        if not self.min_digits <= self.digits <= self.test_digits:
            raise InputError("task.min_digits, task.digits and task.test_digits must not fall.")

    def operands(self) -> Sequence[range]:
        return [range(self.base**self.test_digits)] * 2

    def answer(self, a: int, b: int) -> int:
        return a + b

    def features(self, a: int, b: int) -> Features:
        first, second = (len(digits_of(number, self.base)) for number in (a, b))
        return {"digits": max(first, second), "lengths": f"{first}+{second}"}

    def digit_features(self, digit: int, a: int, b: int) -> Features:
        unit = self.base ** (digit - 1)
        return {"carry_in": (a % unit + b % unit) // unit}

    def answer_if(self, carry: int, digit: int, a: int, b: int) -> int:
        own = int(self.digit_features(digit, a, b)["carry_in"])
        return a + b + (carry - own) * self.base ** (digit - 1)

    @functools.cached_property
    def format(self) -> Format:
        return self._format(self.test_digits + 1, aligned=True)

    def for_training(self) -> "VariableAddition":
        # A subclass may have used `test_digits` in any way.
        if type(self) is not VariableAddition:
            return self
        return dataclasses.replace(self, test_digits=self.digits)

    def claim(self, problem: Operands) -> tuple[Likelihood, float]:
        lengths = range(self.min_digits, self.digits + 1)
        is_drawn = all(len(digits_of(number, self.base)) in lengths for number in problem)
        return Likelihood.SURE if is_drawn else Likelihood.NEVER, 2 * self.digits * math.log(
            self.base
        )

    def split_sizes(self, train_fraction: float) -> dict[str, int]:
        raise InputError(f"{self.name} has no pool to divide. Set data.size and data.held_out.")

    def source(self, data: DataConfig) -> TaskSource:
        if type(self).answer is not VariableAddition.answer:
            raise InputError(f"{self.name} draws sums on the device, and cannot change answer().")
        return LengthSource(self, data)

    def _digested_answers(self) -> list[int]:
        return []


class LengthSource:
    """Each operand's length is uniform. A hash of the operands says which are held out."""

    def __init__(self, task: VariableAddition, data: DataConfig) -> None:
        self._task, self._data = task, data

    @functools.cached_property
    def held_out(self) -> Problems:
        """Equally many for each length of the longer operand. In half, both have that length."""
        lengths = range(1, self._task.test_digits + 1)
        if self._data.held_out < len(lengths):
            raise InputError(f"data.held_out must be at least {len(lengths)}, one a length.")
        spare = 2 * HELD_OUT_ODDS * (self._data.held_out // len(lengths)) + 256

        @backend.jit
        def candidates(longest: Array) -> tuple[Problems, Array]:
            length_key, digit_key = jax.random.split(key_for(0, Purpose.HELD_OUT, longest))
            shorter = jax.random.randint(length_key, (1, spare), 1, jnp.maximum(longest, 2))
            is_shorter = np.arange(spare)[None] % 4 == np.arange(2)[:, None]
            problems, hashes = self._problems(digit_key, jnp.where(is_shorter, shorter, longest))
            return problems, is_reserved(hashes) & is_first(hashes)

        drawn = jax.device_get([candidates(np.int32(longest)) for longest in lengths])
        rows = deal([np.hstack(problems)[kept] for problems, kept in drawn], self._data.held_out)
        return Problems(*np.hsplit(rows, [self._task.format.prompt_length]))

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        task, (length_key, digit_key) = self._task, jax.random.split(key)
        shape = 2, size + size // 2 + 64
        lengths = jax.random.randint(length_key, shape, task.min_digits, task.digits + 1)
        problems, hashes = self._problems(digit_key, lengths)
        usable = ~is_reserved(hashes) | (self._data.split == "independent")
        return problems.take(some_of(usable, size))

    # Duplicates are allowed, since few short problems exist.
    fixed_set = draw

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        task, width = self._task, self._task.format.answer_width
        columns = zip(*task.decode(problems), strict=True)
        a, b = (spell(numbers, task.base, width, zero_padded=False) for numbers in columns)
        lengths = np.stack([a >= 0, b >= 0]).sum(axis=2)
        hashes = fingerprint(np.maximum(a, 0), np.maximum(b, 0))
        free = ~is_reserved(hashes) | (self._data.split == "independent")
        return free & ((lengths >= task.min_digits) & (lengths <= task.digits)).all(axis=0)

    def _problems(
        self, key: PRNGKeyArray, lengths: Int[Array, "operand problem"]
    ) -> tuple[Problems, Array]:
        """Problems with operands of exactly those lengths, and their hashes."""
        form, lengths = self._task.format, lengths[..., None]
        place = np.arange(form.answer_width)[None, None]
        lowest = ((place == lengths - 1) & (lengths > 1)).astype(jnp.int32)
        drawn = jax.random.randint(key, lowest.shape, lowest, form.base)
        a, b = jnp.where(place < lengths, drawn, 0)

        def add(carry: Array, pair: Array) -> tuple[Array, Array]:
            return jnp.divmod(pair + carry, form.base)

        total = jax.lax.scan(add, jnp.zeros_like(a[:, 0]), (a + b).T)[1].T
        n, token = lengths.max(axis=0), form.vocabulary

        def written(digits: Array, at: Array, count: Array, highest_first: bool) -> Array:
            index = count - 1 - at if highest_first else at + 0 * count
            return jnp.take_along_axis(digits, index, axis=1, mode="clip")

        at = jnp.arange(form.prompt_length)[None]
        first, second = (written(x, at - k, n, form.highest_first) for x, k in ((a, 0), (b, n + 1)))
        parts = at < n, at == n, at <= 2 * n, at == 2 * n + 1
        prompt = jnp.select(
            parts, [first, token[form.symbol or ""], second, token["="]], token[PAD]
        )
        at = jnp.arange(form.answer_length)[None]
        digits = written(total, at, n + 1, form.answer_highest_first)
        answer = jnp.select([at <= n, at == n + 1], [digits, token[EOS]], token[PAD])
        return Problems(prompt, answer), fingerprint(a, b)
