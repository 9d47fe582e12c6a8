"""Evaluation takes its problems in chunks, and by default costs little beside the steps."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_close, decode, draw, random_params, train, trainer

import arithjax
from arithjax import backend
from arithjax.config import resolve
from arithjax.models.layout import Layout
from arithjax.models.network import BoundModel
from arithjax.objectives.chunks import by_chunks
from arithjax.objectives.unmasking import unmask
from arithjax.tasks import Problems
from arithjax.training.cohort import evaluated_alike


@pytest.mark.parametrize(("count", "sizes"), [(5, {5}), (12, {6}), (17, {7, 3})])
def test_chunks_cover_every_problem_once(count, sizes):
    seen = set()

    def doubled(x):
        seen.add(len(x))
        return 2 * x

    found = backend.jit(lambda x: by_chunks(doubled, 7, x))(np.arange(count))
    assert found.tolist() == list(range(0, 2 * count, 2))
    assert seen == sizes


class Squares(arithjax.Objective):
    name = "mean_square_logit"
    causal = True

    def loss(self, model, batch, key):
        return jnp.square(model.logits(*batch)).mean()


@pytest.mark.parametrize(
    "objective", ["ar", "teacherless", pytest.param(Squares.name, marks=pytest.mark.long)]
)
def test_the_loss_in_chunks_is_that_of_the_first_problems_as_one_batch(objective, monkeypatch):
    # The answers' lengths vary, so the chunks hold different numbers of tokens.
    one = trainer("length:learned,tiny", {"objective.name": objective})
    model = BoundModel(one.network, random_params(one.network.shapes))
    first = one.data.held_out.take(slice(13))
    repeated = jax.tree.map(jnp.asarray, first.take(np.arange(23) % 13))
    loss = one.config.objective
    expected = backend.jit(lambda x: loss.loss(model, x, KEY))(first)
    monkeypatch.setattr(Layout, "most_at_once", 5)
    assert_close(backend.jit(lambda: loss.loss_of_first(model, repeated, KEY, 13))(), expected)


def test_one_pass_gives_the_loss_and_what_greedy_decoding_solves(monkeypatch):
    one = trainer("length:learned,tiny")
    params = random_params(one.network.shapes)
    model, objective = BoundModel(one.network, params), one.config.objective
    prompt, truth = one.data.held_out.take(slice(13))
    # Every third problem is given the model's own answer, and so is solved.
    own = jax.device_get(backend.jit(lambda x: decode(one, params, x))(prompt).answer)
    first = Problems(prompt, np.where(np.arange(13)[:, None] % 3, truth, own).astype(np.int32))
    expected = backend.jit(lambda x: objective.loss(model, x, KEY))(first)

    monkeypatch.setattr(Layout, "most_at_once", 40)
    sets = first.take(slice(4)), first.take(np.arange(21) % 13)
    solved, loss = backend.jit(lambda *x: objective.scores(model, *x, 13, (KEY, KEY)))(*sets)
    assert solved.tolist() == [index % 3 == 0 for index in (*range(4), *range(13), *range(8))]
    assert_close(loss, expected)


def test_masked_diffusion_is_scored_in_chunks_and_stops_at_a_wrong_token(monkeypatch):
    one = trainer("c2:mdm,tiny")
    params = random_params(one.network.shapes)
    model, objective, prompt = (
        BoundModel(one.network, params),
        one.config.objective,
        draw(one, 9)[0],
    )
    decoded = jax.device_get(backend.jit(lambda: decode(one, params, prompt))())
    # Problem i has a wrong token in pass i, and the last problem has none.
    truth = decoded.answer + (decoded.order == np.arange(9)[:, None])

    how = objective.default_decoding._replace(truth=truth)
    stopped = backend.jit(lambda: unmask(model, prompt, KEY, how))()
    assert stopped.passes.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 8]
    monkeypatch.setattr(Layout, "most_at_once", 3)
    solved = backend.jit(lambda x: objective.solved(model, x, KEY))(Problems(prompt, truth))
    assert solved.tolist() == [False] * 8 + [True]


@pytest.mark.parametrize(
    ("length", "overrides", "expected"),
    [
        (8, {"objective.name": "mdm"}, (250, 512)),
        (80, {}, (250, 512)),
        # 32 problems take 161 passes each, and a tenth of 250 steps is worth 2,400 passes.
        (80, {"objective.name": "mdm"}, (750, 32)),
        (80, {"objective": {"name": "mdm", "tokens_per_step": 10}}, (250, 128)),
        (80, {"objective.name": "mdm", "eval.size": 64}, (1250, 64)),
        (80, {"objective.name": "mdm", "eval.every": 7}, (7, 32)),
    ],
)
def test_the_default_amount_of_evaluation_follows_its_cost(length, overrides, expected):
    usual = {"task.length": length, "train.batch_size": 32, "eval": {"every": None, "size": None}}
    config = resolve(arithjax.preset("sorting:ar,tiny", usual | overrides))
    assert (config.eval_every, config.eval_size) == expected


def test_a_run_stores_its_amount_of_evaluation_and_goes_on_with_it(ar_copy, tmp_path):
    left_open = {"eval": {"every": None, "size": None}}
    train("c2:ar,tiny", tmp_path / "new", left_open | {"train.steps": 1})
    stored = json.loads((tmp_path / "new" / "run.json").read_text())
    assert stored["config"]["eval"] == {"every": 250, "size": 512}

    extended = train("c2:ar,tiny", ar_copy, left_open | {"train.steps": 30})
    assert (extended.config.eval.every, extended.config.eval.size) == (10, 32)
    assert sorted(set(extended.metrics.step)) == [0, 10, 20, 30]


def test_runs_that_are_set_side_by_side_get_one_amount_of_evaluation(ar, tmp_path):
    def amounts(workdirs, **own):
        usual = {"task.length": 80, "train.batch_size": 32, "eval": {"every": None, "size": None}}
        configs = [
            resolve(arithjax.preset(f"sorting:{x},tiny", usual | own)) for x in ("ar", "mdm")
        ]
        return [(x.eval.every, x.eval.size) for x in evaluated_alike(configs, workdirs)]

    new = [tmp_path / "ar", tmp_path / "mdm"]
    assert amounts(new) == [(750, 32)] * 2
    assert amounts(new, **{"eval.size": 64}) == [(1250, 64)] * 2
    # A run that has begun fills in its own amount later.
    assert amounts([ar.path, new[1]]) == [(None, None), (10, 32)]


def test_compare_refuses_logs_that_differ_by_the_amount_of_evaluation(ar, tmp_path):
    other = train("c2:ar,tiny", tmp_path, {"eval": {"every": 20, "size": 16}})
    runs = {"usual": ar, "other": other}
    for metric, cause in ("loss", "every is 10 in usual, 20"), ("held_out_loss", "size is 32"):
        with pytest.raises(arithjax.ArithjaxError, match=cause):
            arithjax.compare(runs, "metrics", metric=metric)
    with pytest.raises(arithjax.ArithjaxError, match="every is 10"):
        arithjax.compare(runs, "thresholds", metric="never_reached")
    assert (arithjax.compare(runs, "metrics", metric="weight_norm").difference.abs() < 1e-5).all()


def test_compare_refuses_thresholds_from_logs_of_different_sizes(ar, tmp_path):
    runs = {"usual": ar, "other": train("c2:ar,tiny", tmp_path, {"eval.size": 16})}
    with pytest.raises(arithjax.ArithjaxError, match="size is 32 in usual, 16"):
        arithjax.compare(runs, "thresholds", metric="never_reached")
