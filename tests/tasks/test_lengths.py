"""Operands of varying length, the answer's order, position ids, and streamed problems."""

import json

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    assert_close,
    assert_same,
    cli,
    draw,
    loss_of,
    random_params,
    train,
    trainer,
)
from hypothesis import given
from hypothesis import strategies as st

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.config import resolve
from arithjax.models.hooks import Hooks
from arithjax.randomness import Purpose, key_for
from arithjax.storage import RunDirectory
from arithjax.tasks import Gcd, VariableAddition
from arithjax.training.data import Data

orders = st.sampled_from(["msd_first", "lsd_first"])


def spelled(task, tokens):
    return "".join(task.format.vocabulary.names[token] for token in tokens).replace("<pad>", ".")


@given(st.integers(0, 10**30 - 1), st.integers(0, 10**30 - 1), orders, orders)
def test_numbers_are_filled_to_the_longer_operand_in_either_order(a, b, digit_order, answer_order):
    task = VariableAddition(digit_order=digit_order, answer_order=answer_order, test_digits=30)
    problems, n = task.encode([(a, b)]), len(str(max(a, b)))

    def text(number, width, order):
        return str(number).zfill(width)[:: 1 if order == "msd_first" else -1]

    prompt, answer = (spelled(task, part[0]).rstrip(".") for part in problems)
    assert prompt == f"{text(a, n, digit_order)}+{text(b, n, digit_order)}="
    assert answer == f"{text(a + b, n + 1, answer_order)}<eos>"
    assert (task.decode(problems), task.format.read_answer(problems.answer[0].tolist())) == (
        [(a, b)],
        a + b,
    )
    assert problems.answer[0, task.format.digit_index(problems.answer, 1)] == (a + b) % 10


@pytest.mark.parametrize(
    ("spec", "task"),
    [
        (
            "length:coupled,tiny",
            {"base": 7, "digit_order": "lsd_first", "answer_order": "msd_first"},
        ),
        ("c2:tiny", {"answer_order": "lsd_first"}),
    ],
)
def test_the_device_spells_problems_as_the_host_does(spec, task):
    one = trainer(spec, {"task": task})
    for problems in jax.device_get(draw(one, 200)), one.data.held_out:
        assert_same(problems, one.config.task.encode(one.config.task.decode(problems)))


def test_training_lengths_are_uniform_and_apart_from_the_test_problems():
    one = trainer("length:coupled", {"task.min_digits": 2})
    task, drawn = one.config.task, jax.device_get(draw(one, 20_000))
    assert_same(drawn.take(slice(300)), task.encode(task.decode(drawn)[:300]))
    shares = task.feature_table(drawn).lengths.value_counts(normalize=True)
    assert set(shares.index) == {f"{i}+{j}" for i in range(2, 9) for j in range(2, 9)}
    np.testing.assert_allclose(shares, 1 / 49, atol=0.005)
    tested = task.feature_table(one.data.held_out)
    assert tested.digits.value_counts().drop(1).eq(500).all()
    assert tested.lengths.nunique() > 250
    assert not set(task.decode(drawn)) & set(task.decode(one.data.held_out))


def test_padding_comes_only_after_the_answer_and_digits_are_found(coupled):
    problems = ["5+87", "1234+1"]
    assert [spelled(coupled.task, row) for row in coupled.tokens(problems)] == [
        "<bos>05+87=<eoi>290<eos>......",
        "<bos>1234+0001=<eoi>53210<eos>",
    ]
    whole, tens = (coupled.activations(problems, "logits", digit=x)["logits"] for x in (None, 2))
    assert_close(tens, whole[:, [0, 1], [8, 12]])
    push = arithjax.edits.add_direction("logits", 99 * (np.arange(17) == 7), digit=1)
    assert (coupled.decode(problems, edits=push).answer[:, :, 0] == 7).all()
    table = arithjax.analyze(coupled, "accuracy").query("metric == 'exact_match'")
    assert set(table.digits) == {1, 2, 3, 4}


def ids(one, problem, key=None):
    network, task = one.network, one.config.task
    prompt = jax.device_put(task.encode([problem] * 64).prompt)
    return np.array(
        backend.jit(
            lambda: network.layout.to_right_padded(network.prepare(prompt, key).ids, prompt)
        )()
    )


def test_digits_of_one_significance_share_an_id_from_a_random_start():
    one = trainer("length:coupled,tiny", {"model.max_length": 12})
    # <bos> 0 5 + 8 7 = <eoi> 2 9 0 <eos>
    steps = np.array([2, 1, 0, 2, 1, 0, 0, 1, 2, 3, 4])
    assert ids(one, (5, 87))[0].tolist() == [0, *(3 + steps), *[0] * 6]
    starts = ids(one, (5, 87), KEY)[:, 1:12] - steps
    assert (starts == starts[:, :1]).all()
    assert set(starts.ravel()) == set(range(1, 8))


def test_abacus_counts_each_number_as_written_with_one_offset_a_batch():
    one, expected = trainer("length:abacus,tiny"), np.array([0, 1, 2, 0, 1, 2, 0, 0, 1, 2, 3, 4])
    assert ids(one, (5, 87))[0, :12].tolist() == expected.tolist()
    trained = ids(one, (5, 87), KEY)[:, :12]
    assert trained[0, 1] > 1
    assert (trained == np.where(expected, expected + trained[0, 1] - 1, 0)).all()


@pytest.mark.parametrize("scheme", ["coupled", "learned"])
def test_training_leaves_out_the_room_for_test_lengths_and_changes_nothing(scheme):
    one = trainer(f"length:{scheme},tiny")
    params, batch = random_params(one.network.shapes), draw(one, 16)

    def losses():
        hooks = Hooks(key=key_for(3, Purpose.MODEL, 5))
        return one.loss(params, batch, 3, 5), loss_of(one, params, batch, hooks=hooks)

    assert_close(*backend.jit(losses)())
    assert (one.network.shortened.layout.length, one.network.layout.length) == (12, 18)


def test_ids_fall_from_eoi_when_the_highest_digit_comes_first():
    one = trainer("length:coupled,tiny", {"task.answer_order": "msd_first"})
    # <bos> 0 5 + 8 7 = <eoi> 0 9 2 <eos>
    answer = ids(one, (5, 87))[0, 7:12]
    assert np.diff(answer).tolist() == [-1] * 4


def test_subtraction_gets_ids_too():
    one = trainer("subtraction:tiny", {"model": {"positions": "coupled", "max_length": 8}})
    # <bos> 0 1 2 - 3 4 5 = <eoi> - 3 3 3 <eos>
    assert ids(one, (12, 345))[0].tolist() == [0, 5, 4, 3, 2, 5, 4, 3, 2, 6, 6, 5, 4, 3, 0]


def test_what_is_too_long_or_has_no_places_names_the_setting(coupled):
    for call, message in [
        (lambda: coupled.predict("12345+1"), r"task\.test_digits"),
        (lambda: trainer("length:coupled,tiny", {"model.max_length": 7}), r"max_length .* least 8"),
        (
            lambda: trainer("multiplication:tiny", {"model.positions": "coupled"}),
            r"task\.answer_order",
        ),
        (lambda: trainer("collatz:tiny", {"model.positions": "abacus"}), "single_stack"),
    ]:
        with pytest.raises(ArithjaxError, match=message):
            call()


def test_a_large_task_streams_unless_its_run_began_on_the_pool(tmp_path):
    config, listed = (
        resolve(arithjax.preset("gcd:tiny", {"data.resample": "step"})),
        set(Gcd().problem_pool()),
    )

    def drawn(directory):
        data = Data(RunDirectory(directory).resolve_data(config))
        first, again = (
            jax.device_get(backend.jit(lambda: data.source.draw(KEY, 20_000))()) for _ in range(2)
        )
        operands = config.task.decode(first)
        assert_same((first, again), (config.task.encode(operands),) * 2)
        assert not set(operands) & set(config.task.decode(data.held_out))
        return np.mean([row in listed for row in operands])

    assert drawn(tmp_path) == pytest.approx(0.262, abs=0.015)
    # As the first release described such a run.
    RunDirectory(tmp_path).describe(config, None, {}, 0)
    description = json.loads((tmp_path / "run.json").read_text())
    assert "stream" not in description["config"]["data"]
    assert drawn(tmp_path) == 1


def test_a_streamed_run_resumes_bit_for_bit(tmp_path):
    own = {"task.name": "gcd", "data.resample": "epoch"}
    straight = train("custom:tiny", tmp_path / "straight", own, seeds_at_once=2)
    train("custom:tiny", tmp_path / "cut", own | {"train.steps": 7}, seeds_at_once=2)
    assert_same(
        train("custom:tiny", tmp_path / "cut", own, seeds_at_once=2).params(), straight.params()
    )
    assert straight.config.data.stream


@pytest.mark.long
def test_fractions_sweep_with_a_full_batch(tmp_path):
    config = arithjax.preset("collatz:tiny", {"task.max_n": 100, "train.batch_size": "full"})
    table = arithjax.sweep(config, {"data.train_fraction": [0.3, 0.6]}, tmp_path, progress=False)
    runs = [arithjax.load(tmp_path / name) for name in table.run.unique()]
    assert [(run.config.batch_size, run.held_out.size) for run in runs] == [(30, 70), (60, 40)]


@pytest.mark.long
def test_the_length_study_reports_every_scheme(capsys, tmp_path):
    assert cli(capsys, "reproduce", "--study=length", "--scale=tiny", "--workdir", tmp_path)[0] == 0
    figures = {path.stem for path in tmp_path.glob("report/figures/*.png")}
    assert figures == {"by_length", "by_both_lengths", "training"}
    claims = (tmp_path / "report/tables/claims.csv").read_text()
    assert (claims.count("inconclusive"), claims.count("not tested")) == (6, 7)
