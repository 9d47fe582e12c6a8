import math

import numpy as np
import pytest
from helpers import trainer
from hypothesis import given
from hypothesis import strategies as st

from arithjax import ArithjaxError
from arithjax.analysis.predictability import local_predictability
from arithjax.tasks import Collatz, Gcd


def training_numbers(**data):
    one = trainer("collatz:tiny", {"data": {"size": 1000, "held_out": 5000} | data})
    parts = one.data.split.fixed_sets([0]).take(0), one.data.held_out
    return (np.array(one.config.task.decode(part))[:, 0] for part in parts)


def test_exact_values():
    depths = [Collatz(base=8).carry_depth(n) for n in range(1, 10_001, 2)]
    assert np.bincount(depths).tolist() == [81, 522, 1396, 1882, 1119]
    for base, bits in {2: 1, 8: 1, 3: 0, 9: 0, 24: 0.9984, 48: 0.9886}.items():
        assert local_predictability(Collatz(base=base), "even") == pytest.approx(bits, abs=1e-4)
        assert local_predictability(Collatz(base=base), "odd") == pytest.approx(0, abs=1e-9)
    gcd, pairs = Gcd(), ((a, b) for a in range(1, 1001) for b in range(1, 1001))
    assert sum(gcd.baselines(a, b)["always_one"] == math.gcd(a, b) for a, b in pairs) == 608_383


def test_the_vocabulary_has_three_symbols_and_padding_goes_only_as_far_as_needed():
    layout = trainer("collatz:tiny").network.layout
    assert layout.vocab_size == 8 + 3
    assert (layout.spec.prompt_length, layout.spec.answer_length) == (5, 6)


@given(st.integers(1, 24), st.integers(1, 5000))
def test_halving_in_an_even_base_looks_one_digit_ahead(half_base, half):
    task = Collatz(base=2 * half_base, digit_order="lsd_first")
    prompt, answer = ([d for d in part[0] if d < task.base] for part in task.encode([(2 * half,)]))
    local = [
        d // 2 + above % 2 * half_base for d, above in zip(prompt, [*prompt[1:], 0], strict=True)
    ]
    assert local == answer + [0] * (len(prompt) - len(answer))


def test_large_results_are_exact_or_refused():
    task, n = Collatz(base=10, multiplier=999_999, iterations=12, max_n=2000), 1999
    for _ in range(12):
        n = 999_999 * n + 1 if n % 2 else n // 2
    assert n > 2**64
    assert task.format.read_answer(task.encode([(1999,)]).answer[0].tolist()) == n
    with pytest.raises(ArithjaxError, match="256 digits"):
        Collatz(base=2, multiplier=999_999, iterations=100, max_n=2000).encode([(1,)])


def test_training_distributions():
    depth = np.vectorize(Collatz(base=8).carry_depth)
    uniform, held_out = training_numbers()
    assert len(set(uniform)) == 1000
    assert len(set(held_out)) == 5000
    for name in Collatz.distributions:
        numbers, _ = training_numbers(distribution=name)
        assert not set(numbers) & set(held_out)
        shares = np.bincount(depth(numbers) + 1) / 1000
        if name == "log_uniform":
            assert np.median(numbers) < 500
        elif name == "residue_stratified":
            assert set(np.bincount(numbers % 64)) == {15, 16}
        elif name == "short_carry":
            assert depth(numbers).max() == 2
        elif name != "uniform":
            expected = [0.5] + [0.1] * 5 if name.endswith("balanced") else [1 / 6] * 6
            np.testing.assert_allclose(shares, expected, atol=0.04)


def test_an_independent_split_overlaps_the_held_out_set():
    numbers, held_out = training_numbers(split="independent")
    assert np.isin(held_out, numbers).mean() == pytest.approx(0.095, abs=0.015)
