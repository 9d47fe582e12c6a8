"""What users' tasks really do is honoured, or refused with its cause."""

from typing import Literal

import numpy as np
import pytest
from helpers import draw, train

import arithjax
from arithjax import ArithjaxError
from arithjax.config import resolve
from arithjax.tasks import Addition, Gcd, Subtraction
from arithjax.toolkit.plots import select
from arithjax.training.step import Trainer

STATE = {}


class Quotient(arithjax.Task):
    name, symbol = "quotient", "/"

    group: Literal["S5", "A5"] = "S5"

    def operands(self):
        return [range(STATE.get("stop", 100)), range(1, 10)]

    def answer(self, a, b):
        return a // b + STATE.get("offset", 0)

    def features(self, a, b):
        return STATE["features"](a, b) if "features" in STATE else {}


@pytest.fixture(scope="module")
def quotient(tmp_path_factory):
    config = arithjax.preset("custom:tiny", task=Quotient)
    return arithjax.train(config, tmp_path_factory.mktemp("quotient"), progress=False)


@pytest.mark.parametrize("change", [{"stop": 99}, {"offset": 1}])
def test_a_task_that_has_changed_since_training_is_refused(quotient, monkeypatch, change):
    monkeypatch.setitem(STATE, *change.popitem())
    with pytest.raises(ArithjaxError, match="other problems or answers"):
        arithjax.load(quotient.path)
    with pytest.raises(ArithjaxError, match="other problems or answers"):
        arithjax.train(arithjax.preset("custom:tiny", task=Quotient), quotient.path)


@pytest.mark.parametrize("name", ["value", "seed", "step", "metric", "mean", "decoder", "task.x"])
def test_a_feature_cannot_collide_with_our_columns(quotient, monkeypatch, name):
    monkeypatch.setitem(STATE, "features", lambda a, b: {name: b})
    table = select(arithjax.analyze(quotient, "accuracy"), "exact_match")
    assert table.groupby(f"task.{name}").seed.agg(list).to_dict() == {
        b: [0, 1] for b in range(1, 10)
    }
    assert table.value.between(0, 1).all()
    assert set(table.step) == {20}


def test_a_features_value_cannot_join_the_overall_row(quotient, monkeypatch):
    monkeypatch.setitem(STATE, "features", lambda a, b: {"kind": "all" if b < 3 else "some"})
    table = arithjax.analyze(quotient, "accuracy")
    assert select(table, "exact_match").kind.tolist() == ["all", "some"] * 2
    assert len(select(table, "exact_match_overall")) == 2


@pytest.mark.parametrize("odd_one", [None, "text"])
def test_a_feature_of_mixed_types_is_named(quotient, monkeypatch, odd_one):
    monkeypatch.setitem(STATE, "features", lambda a, b: {"mixed": b if b > 1 else odd_one})
    with pytest.raises(ArithjaxError, match=r"'mixed'.*always a number or always text"):
        arithjax.analyze(quotient, "accuracy")


def test_problems_without_an_answer_are_named(quotient):
    for problem, message in [
        ("5/0", r"no answer for \(5, 0\).*1 to 9"),
        ("9" * 5000 + "/1", "over 1,024 digits"),
        ([(10**5000, 1)], "over 1,024 digits"),
    ]:
        with pytest.raises(ArithjaxError, match=message):
            quotient.predict(problem)


def test_sets_with_a_seed_axis_decode(quotient):
    sets = quotient.training_set
    assert quotient.task.decode(sets) == [quotient.task.decode(sets.take(i)) for i in (0, 1)]


def test_a_choice_in_capitals_can_be_set():
    assert (
        resolve(arithjax.preset("custom", {"task.group": "a5"}, task=Quotient)).task.group == "A5"
    )


def test_a_subclass_of_addition_trains_on_its_own_answers():
    class PlusOne(Addition):
        name = "plus_one"

        def answer(self, a, b):
            return a + b + 1

    one = Trainer(resolve(arithjax.preset("c2:tiny", task=PlusOne(digits=2))))
    for problems in draw(one, 50), one.data.held_out:
        answers = map(one.config.task.format.read_answer, problems.answer.tolist())
        assert list(answers) == [a + b + 1 for a, b in one.config.task.decode(problems)]


def test_a_sign_is_no_digit():
    task = Subtraction()
    target = task.encode([(999, 111), (111, 999)]).answer
    only_signs_right = np.where(np.arange(4) == 0, target, 0)
    assert not (only_signs_right == target)[task.is_unit(target)].any()


def test_the_pools_cap_is_said(tmp_path):
    with pytest.raises(ArithjaxError, match="pool of at most 262,144"):
        train("custom:tiny", tmp_path, {"task.name": Gcd.name, "data.size": 300_000})
