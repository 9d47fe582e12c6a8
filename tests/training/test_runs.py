"""Whole tiny runs: their seeds, extension, divergence and locks."""

import collections
import json
import logging
import resource

import jax
import numpy as np
import pytest
from helpers import (
    assert_close,
    assert_same,
    cli,
    contents,
    loss_of,
    train,
    trainer,
    without_key_bias,
)

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.config import resolve
from arithjax.storage import lock
from arithjax.training import capacity
from arithjax.training.ensemble import Ensemble
from arithjax.training.logbook import Logbook
from arithjax.training.loop import train_runs
from arithjax.training.machine import MachineSettings
from arithjax.training.progress import Progress
from arithjax.training.writer import RunWriter


def member(params, index):
    return jax.tree.map(lambda leaf: leaf[index], params)


def test_a_seed_does_not_depend_on_the_seeds_beside_it(mdm, ar, tmp_path):
    among = train("c2_resampled:mdm,tiny", tmp_path / "a", {"seeds": (5, 6, 1)}, seeds_at_once=2)
    assert_same(among.training_set.take(2), mdm.training_set.take(1))
    assert_same(ar.training_set, mdm.training_set)
    assert_same(member(among.params(0), 2), member(mdm.params(0), 1))
    assert_close(
        *(without_key_bias(member(run.params(), i)) for run, i in ((among, 2), (mdm, 1))), atol=1e-4
    )
    assert not np.array_equal(*among.training_set.prompt[:2])


@pytest.mark.parametrize("pinned", ["data.seed", "init.seed"])
def test_pinning_a_seed_fixes_one_source_of_variance(pinned):
    one = trainer("collatz:tiny", {pinned: 3})
    weights = one.initial_params([0, 1])["encoder"]["embed"]["token"]
    same = [np.array_equal(*pair) for pair in (one.data.split.fixed_sets([0, 1]).prompt, weights)]
    assert same == [pinned == "data.seed", pinned == "init.seed"]


def test_chunks_give_the_same_run(ar, tmp_path, monkeypatch):
    def one_at_a_time(trainer, size, machine):
        return capacity.SeedSharding.over(size, jax.devices()[:1], most_held=1, most_at_once=1)

    monkeypatch.setattr(capacity, "plan_sharding", one_at_a_time)
    run = train("c2:ar,tiny", tmp_path)
    assert_close(without_key_bias(run.params()), without_key_bias(ar.params()))
    assert_close(run.metrics.value.to_numpy(), ar.metrics.value.to_numpy())


def test_an_extended_run_equals_one_trained_straight_through(mdm, tmp_path):
    train("c2_resampled:mdm,tiny", tmp_path, {"train.steps": 7})
    run = train("c2_resampled:mdm,tiny", tmp_path)
    assert run.steps == (0, 1, 7, 10, 20)
    assert_same(run.params(), mdm.params())
    assert run.metrics.query("step != 7").reset_index(drop=True).equals(mdm.metrics)
    assert [path.name for path in (tmp_path / "resume").iterdir()] == ["20"]


def test_a_run_compiles_its_step_once_and_holds_no_more_as_it_goes(tmp_path, monkeypatch, caplog):
    held, advance = [], Ensemble.advance

    def watched(self, start, stop):
        advance(self, start, stop)
        held.append(sum(array.nbytes for array in jax.live_arrays()))

    monkeypatch.setattr(Ensemble, "advance", watched)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train("grokking:tiny", tmp_path, {"train.steps": 200, "eval.size": 31})
    assert len(held) > 20
    assert max(held[-5:]) <= max(held[:5])
    assert (
        sum(record.message.startswith("Compiling jit(advance)") for record in caplog.records) == 1
    )


def test_a_finished_run_is_left_as_it_is_and_other_configs_are_refused(ar_copy, collatz):
    before = contents(ar_copy)
    train("c2:ar,tiny", ar_copy)
    with pytest.raises(
        ArithjaxError, match=r"seeds is .*optimizer.learning_rate is 0.003 there and 0.5 here"
    ):
        train("c2:ar,tiny", ar_copy, {"optimizer.learning_rate": 0.5, "seeds": 9})
    with pytest.raises(ArithjaxError, match=r"train\.epochs is 5 there and 2 here"):
        train("c2:ar,tiny", ar_copy, {"train.epochs": 2})
    with pytest.raises(ArithjaxError, match=r"cannot be extended.*cosine"):
        train("collatz:tiny", collatz.path, {"train.steps": 40})
    assert contents(ar_copy) == before


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "notes.partial"])
def test_a_directory_that_is_no_run_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in tmp_path, tmp_path / name:
        with pytest.raises(ArithjaxError, match=r"not a run|not an arithjax run"):
            train("c2:ar,tiny", target)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_second_trainer_is_refused_while_analysis_works(ar_copy):
    with lock.Lock(ar_copy):
        with pytest.raises(ArithjaxError, match="already training"):
            train("c2:ar,tiny", ar_copy, {"train.epochs": 6})
        with (ar_copy / "metrics.csv").open("a") as log:
            log.write("0,30,lo")
        (ar_copy / "checkpoints" / "30.partial").mkdir()
        assert set(arithjax.analyze(ar_copy, "thresholds").step) == {20}
    assert json.loads((ar_copy / "run.json").read_text())["config"]["train"]["epochs"] == 5


def test_a_diverged_seed_is_reported_counted_and_kept_from_the_others(
    ar, tmp_path, monkeypatch, capsys
):
    initial_params = Ensemble.initial_params

    def with_seed_1_spoilt(self):
        (params,) = initial_params(self)
        params["unembed"]["kernel"][1] = 3e38
        return [params]

    monkeypatch.setattr(Ensemble, "initial_params", with_seed_1_spoilt)
    _, output, error = cli(capsys, "train", "--config=c2:ar,tiny", "--workdir", tmp_path)
    run = arithjax.load(tmp_path)
    assert run.diverged == {1: 0}
    assert "Seed 1 " in error
    assert_same(member(run.params(), 0), member(ar.params(), 0))
    assert run.predict("1+1")[1, 0] == "?"
    for name in "accuracy", "geometry", "probes":
        _, output, _ = cli(capsys, "analyze", name, "--workdir", tmp_path)
        assert "Seed 1 diverged at step 0" in output
        assert "One seed gives no spread" in output
        assert "nan" not in output.lower()


def test_tensorboard_gets_the_metrics(tmp_path):
    train("c2:ar,tiny", tmp_path, tensorboard=True)
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"held_out_accuracy/seed_1") == 3


def test_a_long_wait_on_a_cpu_is_announced_with_the_quick_scale(capsys, monkeypatch):
    monkeypatch.setattr(backend, "on_cpu", lambda: True)
    progress = Progress(0, 125_000, shown=True)
    progress.advance(10, seconds=2)
    progress.close()
    assert "About 7 hours to go. On a CPU, adding ,quick" in capsys.readouterr().err


def test_a_trainer_that_was_overtaken_before_it_locked_changes_nothing(ar_copy):
    late = RunWriter(resolve(arithjax.preset("c2:ar,tiny", {"train.epochs": 7})), ar_copy)
    train("c2:ar,tiny", ar_copy, {"train.epochs": 6})
    before = contents(ar_copy)
    with pytest.raises(ArithjaxError, match="has just trained"):
        train_runs([late], MachineSettings())
    assert contents(ar_copy) == before


def test_the_log_has_the_true_losses_norms_and_exact_shares(tmp_path):
    overrides = {"train": {"batch_size": 256, "steps": 10}, "checkpoint.steps": 9, "eval.size": 30}
    run, one = (
        train("c2:ar,tiny", tmp_path, overrides),
        trainer("c2:ar,tiny", {"train.fast_path": False}),
    )
    log = run.metrics.query("seed == 1 and step == 10").set_index("metric").value
    before, after = (jax.device_put(member(run.params(step), 1)) for step in (9, 10))
    seen, unseen = run.training_set.take(1), run.held_out.take(slice(30))
    gradient = backend.jit(jax.grad(lambda x: loss_of(one, x, seen)))(before)

    def norm(tree):
        return np.linalg.norm(np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]))

    held_out_loss = backend.jit(lambda: loss_of(one, after, unseen))()
    assert_close(
        log[["held_out_loss", "weight_norm", "gradient_norm"]].tolist(),
        [held_out_loss, norm(after), norm(gradient)],
    )

    counts = {"train_accuracy": [(70, 100)] * 2, "diverged_at": [-1, -1]}
    metrics = collections.defaultdict(
        lambda: np.zeros(2), {k: np.array(v) for k, v in counts.items()}
    )
    entries = Logbook(RunWriter(run.config, tmp_path)).record(30, metrics)
    assert [x.value for x in entries if x.metric == "train_accuracy"] == [0.7, 0.7]


def test_a_sweep_holds_no_more_runs_open_than_the_system_allows(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (162, 162))
    arithjax.sweep("c2:ar,tiny", {"optimizer.weight_decay": [0, 1]}, tmp_path)
    assert capsys.readouterr().err.count("Training") == 2
