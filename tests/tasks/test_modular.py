import itertools

import numpy as np
import pytest
from helpers import assert_same, train, trainer

import arithjax
from arithjax import ArithjaxError
from arithjax.config import make_config, resolve
from arithjax.tasks import Modular

IS_RIGHT = {
    "addition": lambda a, b, c: a + b - c,
    "subtraction": lambda a, b, c: c + b - a,
    "multiplication": lambda a, b, c: a * b - c,
    "division": lambda a, b, c: c * b - a,
    "sum_of_squares": lambda a, b, c: a * a + b * b - c,
    "cubic": lambda a, b, c: a * a * a + a * b * b + b - c,
}


@pytest.mark.parametrize("operation", IS_RIGHT)
def test_a_problem_is_three_tokens_and_its_answer_one(operation):
    data = trainer("grokking:tiny", {"task": {"modulus": 23, "operation": operation}}).data
    parts = data.split.fixed_sets((0,)).take(0), data.held_out
    rows = np.vstack([np.hstack(part) for part in parts]).tolist()
    assert len(rows) == len(set(map(tuple, rows))) == 23 * (23 - (operation == "division"))
    assert parts[0].size == int(0.3 * len(rows))
    assert all((equals, IS_RIGHT[operation](a, b, c) % 23) == (23, 0) for a, b, equals, c in rows)
    assert max(row[3] for row in rows) < 23


def test_s5_is_the_product_of_permutation_matrices():
    task = resolve(arithjax.preset("grokking", {"task.operation": "S5"})).task
    matrices = np.stack([np.eye(5)[:, order] for order in itertools.permutations(range(5))])
    table = np.array([[task.answer(a, b) for b in range(120)] for a in range(120)])
    assert task.operands() == [range(120)] * 2
    np.testing.assert_array_equal(matrices[table], matrices[:, None] @ matrices[None])


def test_the_preset_is_the_published_setting():
    one = trainer("grokking")
    assert (one.config.batch_size, one.config.data.held_out) == (3830, 113**2 - 3830)
    assert (one.network.layout.length, one.network.layout.vocab_size) == (3, 114)
    changed = resolve(make_config(one.config, {"task.modulus": 10, "data.train_fraction": 0.29}))
    assert (changed.task, changed.batch_size) == (Modular(modulus=10), 29)


def test_a_full_batch_run_answers_at_the_third_position_and_resumes(trained, tmp_path):
    train("grokking:tiny", tmp_path / "cut", {"train.steps": 7})
    run, straight = train("grokking:tiny", tmp_path / "cut"), trained("grokking:tiny")
    assert_same(run.params(), straight.params())
    assert run.tokens("5+16").tolist() == [[5, 16, 17]]
    logits = run.activations("5+16", "logits")["logits"]
    assert run.predict("5+16").astype(int).tolist() == logits[:, :, 2, :17].argmax(-1).tolist()
    with pytest.raises(ArithjaxError, match="does not fit"):
        run.predict("17+1")


@pytest.mark.parametrize(
    ("spec", "overrides", "message"),
    [
        ("grokking", {"task": {"operation": "division", "modulus": 91}}, "prime"),
        ("grokking", {"task.base": 10}, r"Unknown setting 'task\.base'"),
        ("grokking", {"data.train_fraction": 30}, "some for testing, and 30 does not"),
        ("grokking", {"data.size": 500}, r"both data\.size and data\.held_out"),
        ("grokking", {"train.batch_size": "ful"}, "whole number or full"),
        ("c2", {"data.train_fraction": 0.5}, "has more than 262,144"),
        (
            "c2",
            {"data.train_fraction": 0.5, "task": {"digits": 2, "max_carries": 1}},
            "max_carries",
        ),
    ],
)
def test_refusals(spec, overrides, message):
    with pytest.raises(ArithjaxError, match=message):
        trainer(spec, overrides)
