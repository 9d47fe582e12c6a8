"""Tokens, samplers and features against Python integers, in any base."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arithjax import ArithjaxError, backend
from arithjax.tasks import Addition, Collatz, Gcd, ModularAddition, Multiplication, Subtraction
from arithjax.tasks.integers.carries import sample_digits

bases, orders = st.integers(2, 1024), st.sampled_from(["msd_first", "lsd_first"])


def value(tokens, task):
    digits = [int(token) for token in tokens if token < task.base]
    lowest_first = digits if task.digit_order == "lsd_first" else digits[::-1]
    return sum(digit * task.base**place for place, digit in enumerate(lowest_first))


@given(st.data(), bases, orders, st.integers(1, 40))
def test_addition_tokens_and_features(data, base, order, digits):
    task = Addition(base=base, digit_order=order, digits=digits)
    a, b = (data.draw(st.integers(0, base**digits - 1)) for _ in range(2))
    digit = data.draw(st.integers(1, digits))
    problems = task.encode([task.parse(f" {a} + {b} = ")])
    assert task.decode(problems) == [(a, b)]
    assert value(problems.answer[0], task) == a + b

    row, unit = task.feature_table(problems, digit).iloc[0], base ** (digit - 1)
    assert row.carry_in == (a + b) // unit - a // unit - b // unit
    assert row.answer_digit == (row.base_digit + row.carry_in) % base
    assert (
        row.answer_digit == problems.answer[0, task.format.digit_index(problems.answer, digit)[0]]
    )
    assert row.n_carry == sum(
        (a + b) // base**p - a // base**p - b // base**p for p in range(1, digits + 1)
    )


@given(st.data(), st.integers(2, 40), orders)
def test_the_other_tasks_tokens(data, base, order):
    shared = {"base": base, "digit_order": order}
    for task, reference in [
        (Collatz(**shared, max_n=300), lambda n: 3 * n + 1 if n & 1 else n >> 1),
        (Gcd(**shared, max_n=30), math.gcd),
        (Subtraction(**shared, digits=1), int.__sub__),
        (Multiplication(**shared, digits=1), int.__mul__),
        (ModularAddition(**shared, modulus=23), lambda a, b: (a + b) % 23),
    ]:
        operands = tuple(data.draw(st.sampled_from(values)) for values in task.operands())
        problems = task.encode([operands])
        assert task.decode(problems) == [operands]
        assert value(problems.answer[0, task.format.signed :], task) == abs(reference(*operands))
        assert task.format.read_answer(problems.answer[0].tolist()) == reference(*operands)


@settings(max_examples=8)
@given(bases, st.integers(1, 12))
def test_the_sampler_gives_the_carries_asked_for(base, digits):
    wanted = np.arange(64, dtype=np.int32) % (digits + 1)
    a, b, _ = backend.jit(lambda: sample_digits(jax.random.key(1), wanted, digits, base))()
    task = Addition(base=base, digits=digits, digit_order="lsd_first")
    assert 0 <= min(a.min(), b.min()) <= max(a.max(), b.max()) < base
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    assert [task.features(value(x, task), value(y, task))["n_carry"] for x, y in pairs] == list(
        wanted
    )


def test_a_malformed_answer_is_no_number():
    form = Collatz(base=10).format
    eos, pad = form.vocabulary["<eos>"], form.vocabulary["<pad>"]
    assert form.read_answer([4, 2, eos, pad, pad, pad]) == 42
    for tokens in (
        [0, 2, eos, pad, pad, pad],
        [4, pad, 2, eos, pad, pad],
        [1] * 6,
        [eos] + [pad] * 5,
    ):
        assert form.read_answer(tokens) is None


@pytest.mark.parametrize("text", ["12", "1+2+3", "-1+2", "1.5+2", "a+b", "", "1234567+1"])
def test_an_unreadable_problem_is_refused(text):
    with pytest.raises(ArithjaxError, match=r"Cannot read|does not fit"):
        Addition().parse(text)
