"""Addition with a limit on the number of carries in training (C2 and C2-Resampled)."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from arithjax import backend
from arithjax.config.fields import bounded
from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.base import POOL_LIMIT, Features, Likelihood, scratchpad_setting
from arithjax.tasks.hashing import some_of
from arithjax.tasks.integers.carries import (
    HELD_OUT_ODDS,
    Digits,
    carry_count_shares,
    deal,
    fingerprint,
    is_first,
    is_reserved,
    sample_digits,
)
from arithjax.tasks.integers.digits import number_from
from arithjax.tasks.integers.format import Format, Operands
from arithjax.tasks.integers.task import Task
from arithjax.tasks.sampling import Distribution, PoolSource, TaskSource
from arithjax.tasks.tokens import Choices, Problems


class Addition(Task):
    name = "addition"
    symbol = "+"
    zero_padded = True
    accuracy_by: ClassVar = ("n_carry", "cascade")
    contrast = variable = "carry_in"
    contrast_within = "pair"

    digits: int = bounded(6, 1, 64)
    max_carries: int | None = bounded(2, 0, 64)
    use_scratchpad: bool = scratchpad_setting(on=False)

    def operands(self) -> Sequence[range]:
        return [range(self.base**self.digits)] * 2

    def answer(self, a: int, b: int) -> int:
        return a + b

    def scratchpad(self, a: int, b: int) -> list[int]:
        """Each column's digit and carry, ones first (Lee et al. 2023)."""
        words, carry = [], 0
        for place in range(1, self.digits + 1):
            carry, digit = divmod(sum(self._pair(place, a, b)) + carry, self.base)
            words += [digit, carry]
        return words

    def features(self, a: int, b: int) -> Features:
        """`cascade` is the longest run of places that carry only because a carry came in."""
        carries = [self._carry_in(place + 1, a, b) for place in range(1, self.digits + 1)]
        passed_on = [
            carry and sum(self._pair(place, a, b)) < self.base
            for place, carry in enumerate(carries, 1)
        ]
        runs = [len(list(run)) for passes, run in itertools.groupby(passed_on) if passes]
        return {"n_carry": sum(carries), "cascade": max(runs, default=0)}

    def digit_features(self, digit: int, a: int, b: int) -> Features:
        a_digit, b_digit = self._pair(digit, a, b)
        return {
            "carry_in": self._carry_in(digit, a, b),
            "carry_out": self._carry_in(digit + 1, a, b),
            "pair": a_digit * self.base + b_digit,
            "base_digit": (a_digit + b_digit) % self.base,
        }

    def answer_if(self, carry: int, digit: int, a: int, b: int) -> int:
        return self.answer(a, b) + (carry - self._carry_in(digit, a, b)) * self.base ** (digit - 1)

    def baselines(self, a: int, b: int) -> Mapping[str, int]:
        """`lookback` adds a carry only where the pair just below reaches the base by itself."""
        sums = [0] + [sum(self._pair(place, a, b)) for place in range(1, self.digits + 2)]
        digits = [(own + (low >= self.base)) % self.base for low, own in itertools.pairwise(sums)]
        return {"lookback": number_from(digits, self.base)}

    @functools.cached_property
    def format(self) -> Format:
        # The paper's answer has one more place than any sum needs.
        if self._is_plain:
            return self._format(self.digits + 2)
        found = super().format
        return dataclasses.replace(found, answer_width=max(found.answer_width, self.digits + 2))

    @property
    def answer_choices(self) -> Choices:
        if not self._is_plain:
            return super().answer_choices
        digit, carry = tuple(range(self.base)), (0, 1)
        lowest_first = (digit,) * self.digits + (carry, (0,))
        scratchpad = (digit, carry) * self.digits if self.use_scratchpad else ()
        return scratchpad + lowest_first[:: -1 if self.format.answer_highest_first else 1]

    @property
    def carry_limit(self) -> int:
        return self.digits if self.max_carries is None else min(self.max_carries, self.digits)

    def claim(self, problem: Operands) -> tuple[Likelihood, float]:
        likelihood, breadth = super().claim(problem)
        if int(Addition.features(self, *problem)["n_carry"]) > self.carry_limit:
            likelihood = Likelihood.NEVER
        return likelihood, breadth + math.log(self._share_within_limit)

    @functools.cached_property
    def _share_within_limit(self) -> float:
        shares = carry_count_shares(self.digits, self.base)
        return float(shares[: self.carry_limit + 1].sum() / shares.sum())

    def source(self, data: DataConfig) -> TaskSource:
        if data.train_fraction is not None:
            if self.carry_limit < self.digits:
                raise InputError("data.train_fraction needs task.max_carries=none for addition.")
            return super().source(data)
        if data.held_out <= self.digits and not data.test_file:
            raise InputError(
                f"data.held_out must be at least {self.digits + 1}, one a carry count."
            )
        if self._is_plain and self.base ** (2 * self.digits) > POOL_LIMIT:
            return CarrySource(self, data)
        # So few problems can be listed, and a hash might hold out none of some carry count.
        problems = self.encode(self.problem_pool())
        n_carry = np.array(
            [Addition.features(self, *row)["n_carry"] for row in self.problem_pool()]
        )
        groups = [np.flatnonzero(n_carry == count) for count in range(self.digits + 1)]
        held_out = deal(
            [group[: -(-len(group) // HELD_OUT_ODDS)] for group in groups], data.held_out
        )
        allowed = n_carry <= self.carry_limit
        if data.split != "independent":
            allowed[held_out] = False
        return PoolSource(problems, Distribution.uniform(allowed), problems.take(held_out), data)

    @property
    def _is_plain(self) -> bool:
        """Whether these are still all sums, spelled as `CarrySource` spells them. A subclass that
        has changed that gets its problems from a pool."""
        own = type(self).operands is Addition.operands and type(self).answer is Addition.answer
        own &= type(self).scratchpad is Addition.scratchpad or not self.use_scratchpad
        return own and self.symbol == "+" and self.zero_padded

    def _measured_problems(self) -> Sequence[Operands]:
        """These have every token of a scratchpad."""
        if not self._is_plain:
            return super()._measured_problems()
        return [(digit, 0) for digit in range(self.base)]

    def _digested_answers(self) -> list[int]:
        return [] if self._is_plain else super()._digested_answers()

    def _pair(self, place: int, a: int, b: int) -> tuple[int, int]:
        unit = self.base ** (place - 1)
        return a // unit % self.base, b // unit % self.base

    def _carry_in(self, place: int, a: int, b: int) -> int:
        unit = self.base ** (place - 1)
        return (a % unit + b % unit) // unit


class CarrySource:
    """Draws from all addition problems; a hash of the operands says which are held out."""

    def __init__(self, task: Addition, data: DataConfig) -> None:
        self._task, self._data = task, data
        shares = carry_count_shares(task.digits, task.base)[: task.carry_limit + 1]
        self._shares = (shares / shares.sum()).astype(np.float32)
        exist = shares.sum() * float(task.base ** min(2 * task.digits, 100))
        if data.resample == "never" and data.size > exist / 4:
            raise InputError(
                f"data.size must be at most {int(exist / 4):,}: a quarter of the {exist:,.0f} "
                "distinct problems within task.max_carries."
            )

    @functools.cached_property
    def held_out(self) -> Problems:
        counts = self._task.digits + 1
        spare = 2 * HELD_OUT_ODDS * (self._data.held_out // counts) + 256

        @backend.jit
        def candidates(count: Array) -> tuple[Problems, Array, Array]:
            digits = self._digits(key_for(0, Purpose.HELD_OUT, count), jnp.full(spare, count))
            hashes = fingerprint(digits.a, digits.b)
            return self._tokens(digits), is_reserved(hashes), is_first(hashes)

        groups = []
        for count in range(counts):
            problems, reserved, first = jax.device_get(candidates(np.int32(count)))
            groups.append(np.hstack(problems)[reserved & first])
        rows = deal(groups, self._data.held_out)
        return Problems(*np.hsplit(rows, [self._task.format.prompt_length]))

    def fixed_set(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._sample(key, size, distinct=self._data.split != "independent")

    def draw(self, key: PRNGKeyArray, size: int) -> Problems:
        return self._sample(key, size, distinct=False)

    def can_draw(self, problems: Problems) -> NDArray[np.bool_]:
        task, order = self._task, -1 if self._task.format.highest_first else 1
        a, b = (x[:, :-1][:, ::order] for x in np.hsplit(problems.prompt, 2))
        carry = n_carry = np.zeros(problems.size, int)
        for pair in (a + b).T:
            carry = (pair + carry) // task.base
            n_carry = n_carry + carry
        free = ~is_reserved(fingerprint(a, b)) | (self._data.split == "independent")
        return free & (n_carry <= task.carry_limit)

    def _sample(self, key: PRNGKeyArray, size: int, *, distinct: bool) -> Problems:
        count_key, digit_key = jax.random.split(key)
        spare = size + size // 2 + 64
        n_carry = jax.random.choice(count_key, len(self._shares), (spare,), p=self._shares)
        digits = self._digits(digit_key, n_carry)
        hashes = fingerprint(digits.a, digits.b)
        usable = ~is_reserved(hashes) | (self._data.split == "independent")
        if distinct:
            usable &= is_first(hashes)
        return self._tokens(digits).take(some_of(usable, size))

    def _digits(self, key: PRNGKeyArray, n_carry: Array) -> Digits:
        return sample_digits(key, n_carry.astype(jnp.int32), self._task.digits, self._task.base)

    def _tokens(self, digits: Digits) -> Problems:
        form = self._task.format
        order = slice(None, None, -1 if form.highest_first else 1)
        a, b, carry_in = digits.a, digits.b, jnp.pad(digits.carry_out, ((0, 0), (1, 1)))
        total = (jnp.pad(a + b, ((0, 0), (0, 2))) + carry_in) % form.base
        plus, equals = (jnp.full_like(a[:, :1], form.vocabulary[symbol]) for symbol in "+=")
        answer = total[:, :: -1 if form.answer_highest_first else 1]
        if self._task.use_scratchpad:
            columns = jnp.stack([total[:, :-2], digits.carry_out], axis=2)
            answer = jnp.hstack([columns.reshape(len(a), -1), answer])
        return Problems(jnp.hstack([a[:, order], plus, b[:, order], equals]), answer)
