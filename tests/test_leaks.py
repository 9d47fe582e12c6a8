"""What is called held out, in the log and in `accuracy`, against Python's own sets."""

import shutil

import numpy as np
import pytest
from helpers import train

import arithjax
from arithjax import ArithjaxError

PAIRS = [(a, b) for a in range(17) for b in range(17)]


def listing(path, problems):
    path.write_text("".join(f"{a}+{b}\n" for a, b in problems))
    return str(path)


def by_seed(table, metric):
    return table[table.metric == metric].sort_values(["step", "seed"]).value.tolist()[-2:]


def check_scores(run, trained):
    """`trained` has each seed's set of problems."""
    tested = run.task.decode(run.held_out)
    right = run.predict(tested) == np.array([[str((a + b) % 17) for a, b in tested]])
    seen = np.array([[problem in own for problem in tested] for own in trained])
    assert seen.any()
    unseen = [own[~gone].mean() for own, gone in zip(right, seen, strict=True)]
    table = arithjax.analyze(run, "accuracy")
    assert by_seed(table, "trained_on") == seen.sum(axis=1).tolist()
    assert by_seed(table, "exact_match_overall") == pytest.approx(unseen)
    assert by_seed(table, "exact_match_with_trained_on") == pytest.approx(right.mean(axis=1))
    assert by_seed(run.metrics, "held_out_accuracy") == pytest.approx(unseen)


FITTING = {"train.steps": 150, "eval.size": 300, "eval.every": 150, "optimizer.learning_rate": 0.02}


def test_two_files_that_overlap_give_both_scores(tmp_path):
    files = {
        "data.train_file": listing(tmp_path / "train.txt", PAIRS[:150]),
        "data.test_file": listing(tmp_path / "test.txt", PAIRS[100:]),
    }
    run = train("grokking:tiny", tmp_path / "run", FITTING | files)
    check_scores(run, [set(PAIRS[:150])] * 2)
    table = arithjax.analyze(run, "accuracy")
    scores = (by_seed(table, x) for x in ("exact_match_with_trained_on", "exact_match_overall"))
    assert np.subtract(*scores).min() > 0.1


def test_a_graft_leaves_out_what_any_ancestor_trained_on_after_they_are_gone(tmp_path):
    file = {"data.train_file": listing(tmp_path / "train.txt", PAIRS[::3])}
    runs = [train("grokking:tiny", tmp_path / "0", file)]
    for name, fraction in ("1", 0.6), ("2", 0.3):
        graft = {"init": {"run": runs[-1].path, "copy": "*"}, "data.train_fraction": fraction}
        runs.append(train("grokking:tiny", tmp_path / name, FITTING | graft))
    sets = [run.task.decode(run.training_set) for run in runs]
    for run in runs[:2]:
        shutil.rmtree(run.path)
    (tmp_path / "train.txt").unlink()
    check_scores(
        arithjax.load(runs[2].path), [set().union(*own) for own in zip(*sets, strict=True)]
    )


@pytest.mark.long
def test_a_graft_to_longer_tests_knows_its_sources_problems(tmp_path):
    fixed = {"data.resample": "never", "data.size": 300, "train.steps": 2, "model.max_length": 24}
    source = train("length:coupled,tiny", tmp_path / "source", fixed)
    longer = {"init": {"run": source.path, "copy": "*"}}
    longer |= {"task.test_digits": source.task.test_digits + 1}
    run = train("length:coupled,tiny", tmp_path / "graft", fixed | longer)
    tested, sets = run.task.decode(run.held_out), source.task.decode(source.training_set)
    expected = [[problem in own for problem in tested] for own in map(set, sets)]
    assert np.any(expected)
    assert run.trained_on(run.held_out).tolist() == expected


def test_given_problems_are_counted_where_training_could_have_drawn_them(mdm):
    held_out = mdm.task.decode(mdm.held_out)[:5]
    without_carries = [(a, 1) for a in range(0, 400, 10)]
    drawable = mdm.trained_on(without_carries)
    # A hash keeps one problem in eight for testing.
    assert 25 <= drawable[0].sum() < 40
    assert not mdm.trained_on([*held_out, (999_999, 1)]).any()
    table = arithjax.analyze(mdm, "accuracy", problems=held_out + without_carries)
    assert by_seed(table, "trained_on") == drawable.sum(axis=1).tolist()


def test_imported_weights_have_no_training_set_and_nothing_held_out(ar, tmp_path):
    run = arithjax.from_params(ar.config, ar.params(), tmp_path / "run")
    metrics = {*run.metrics.metric, *arithjax.analyze(run, "accuracy").metric}
    assert not [name for name in metrics if name.startswith(("train", "held_out"))]
    assert "test_accuracy" in metrics
    with pytest.raises(ArithjaxError, match="trained elsewhere"):
        run.trained_on("1+2")
