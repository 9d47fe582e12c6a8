import itertools

import jax
import numpy as np
import pytest
from helpers import draw, trainer
from scipy.stats import chisquare

from arithjax import backend
from arithjax.tasks import Addition
from arithjax.tasks.integers.carries import carry_count_shares

ALL_SHARES = [0.027681, 0.115298, 0.231838, 0.282381, 0.218334, 0.101821, 0.022648]
LOOKBACK = [1, 1, 0.9241, 0.8019, 0.6569, 0.5074, 0.3666]


def carries(a, b, base):
    """Each carry lowers the digit sum by base - 1."""

    def digit_sum(n):
        return n and n % base + digit_sum(n // base)

    return (digit_sum(a) + digit_sum(b) - digit_sum(a + b)) // (base - 1)


def test_the_sequence_is_the_papers():
    one = trainer("c2:tiny")
    tokens = one.network.layout.tokens(*jax.device_put(one.config.task.encode([(123456, 123456)])))[
        0
    ]
    names = one.config.task.format.vocabulary.names
    assert "".join(names[token] for token in tokens) == "<bos>123456+123456=<eoi>00246912<eos>"
    assert (len(tokens), len(names)) == (25, 16)


def test_exact_shares():
    np.testing.assert_allclose(carry_count_shares(6, 10), ALL_SHARES, atol=1e-6)
    counted = np.bincount([carries(a, b, 3) for a, b in itertools.product(range(81), repeat=2)])
    np.testing.assert_allclose(carry_count_shares(4, 3), counted / 81**2)


@pytest.mark.parametrize(
    ("digits", "base", "order"),
    [
        (6, 10, "msd_first"),
        (30, 10, "lsd_first"),
        (12, 2, "msd_first"),
        (3, 1000, "msd_first"),
        (2, 7, "msd_first"),
    ],
)
def test_sampled_problems_agree_with_python_integers(digits, base, order):
    one = trainer("c2:tiny", {"task": {"digits": digits, "base": base, "digit_order": order}})
    task = one.config.task
    for problems, limit in (draw(one, 300), 2), (one.data.held_out, digits):
        operands = task.decode(problems)
        assert [task.format.read_answer(row) for row in problems.answer.tolist()] == [
            a + b for a, b in operands
        ]
        assert max(carries(a, b, base) for a, b in operands) == limit


def test_c2_has_the_exact_shares_and_uniform_digit_pairs():
    one = trainer("c2:tiny", {"data.split": "independent"})
    operands = one.config.task.decode(draw(one, 30_000))
    shares = np.bincount([carries(a, b, 10) for a, b in operands]) / len(operands)
    np.testing.assert_allclose(shares, [0.0739, 0.3076, 0.6185], atol=0.01)
    ones = np.array(operands) % 10
    for side in ones.sum(axis=1) < 10, ones.sum(axis=1) >= 10:
        _, counts = np.unique(ones[side], axis=0, return_counts=True)
        assert len(counts) in (55, 45)
        assert chisquare(counts).pvalue > 1e-3


def test_held_out_sets_are_balanced_and_give_the_lookback_rules_exact_accuracy():
    task, one = Addition(), trainer("c2:tiny", {"data.held_out": 21_000})
    operands, features = task.decode(one.data.held_out), task.feature_table(one.data.held_out)
    right = np.array([task.baselines(a, b)["lookback"] == a + b for a, b in operands])
    assert len(set(operands)) == 21_000
    assert features.n_carry.value_counts().eq(3000).all()
    np.testing.assert_allclose(
        [right[features.n_carry == n].mean() for n in range(7)], LOOKBACK, atol=0.025
    )
    np.testing.assert_array_equal(right, features.cascade == 0)


@pytest.mark.parametrize("digits", [2, 3])
def test_no_epoch_trains_on_a_test_problem(digits):
    one = trainer("c2_resampled:tiny", {"task.digits": digits, "data.held_out": 3000})
    epochs = jax.device_get(
        backend.jit(jax.vmap(lambda epoch: one.data.epoch(0, epoch)))(np.arange(200))
    )
    fixed = set(map(bytes, one.data.split.fixed_sets([0]).prompt[0]))
    trained = set(map(bytes, np.concatenate(epochs.prompt).astype(np.int32)))
    assert len(fixed) == 256
    assert len(trained) > 5000
    assert not (trained | fixed) & set(map(bytes, one.data.held_out.prompt))
