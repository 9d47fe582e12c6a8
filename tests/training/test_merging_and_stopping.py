"""Seeds that are added later, and runs that are stopped, looked at and ended."""

import contextlib
import os
import signal

import pytest
from helpers import assert_close, assert_same, cli, contents, train, without_key_bias

import arithjax
from arithjax import ArithjaxError
from arithjax.errors import Interrupted
from arithjax.storage import RunDirectory
from arithjax.training import loop


def test_merged_seeds_are_those_trained_together_and_go_on(ar, tmp_path, capsys):
    later = train("c2:ar,tiny", tmp_path / "later", {"seeds": (2, 3)})
    before = contents(ar.path), contents(later.path)
    assert cli(capsys, "merge", ar.path, later.path, "--workdir", tmp_path / "all")[0] == 0
    assert (contents(ar.path), contents(later.path)) == before
    assert arithjax.load(tmp_path / "all").steps == ar.steps
    for epochs in 5, 6:
        settings = {"seeds": range(4), "train.epochs": epochs}
        merged, together = (
            train("c2:ar,tiny", tmp_path / x, settings) for x in ("all", "together")
        )
        assert_close(*(without_key_bias(run.params()) for run in (merged, together)))
    for ours, theirs in (
        (merged.metrics, together.metrics),
        [arithjax.analyze(x, "accuracy") for x in (merged, together)],
    ):
        assert ours.drop(columns="value").equals(theirs.drop(columns="value"))
        assert_close(ours.value.to_numpy(), theirs.value.to_numpy())

    for runs, workdir, message in [
        ([ar, ar], "new", r"seeds \[0, 1\] are in more than one"),
        ([ar, merged], "new", "the number of steps is 20 there and 24 here"),
        ([ar, later], "together", "not empty"),
    ]:
        with pytest.raises(ArithjaxError, match=message):
            arithjax.merge(runs, tmp_path / workdir)
    with pytest.raises(ArithjaxError, match="arithjax merge"):
        train("c2:ar,tiny", ar.path, {"seeds": (2, 3)})
    assert {path.name for path in tmp_path.iterdir()} == {"later", "all", "together"}


def test_runs_that_differ_otherwise_are_refused_by_field(ar, mdm, tmp_path):
    with pytest.raises(ArithjaxError, match=r"objective\.name is ar there and mdm here"):
        arithjax.merge([ar, mdm], tmp_path)


def test_a_killed_merge_leaves_no_run_and_the_next_clears_it_away(ar, tmp_path, monkeypatch):
    def kill(*_):
        raise SystemExit

    parts = [ar, train("c2:ar,tiny", tmp_path / "later", {"seeds": (2, 3)})]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunDirectory, "write_state", kill)
        patch.setattr("shutil.rmtree", lambda *_, **__: None)
        arithjax.merge(parts, tmp_path / "all")
    assert len(list(tmp_path.glob("*/checkpoints"))) == 2
    assert list(tmp_path.glob("*/run.json")) == [parts[1].path / "run.json"]
    assert arithjax.merge(parts, tmp_path / "all").steps == ar.steps
    assert {path.name for path in tmp_path.iterdir()} == {"later", "all"}


def test_other_weights_cannot_pose_as_the_run(ar, tmp_path):
    with pytest.raises(ArithjaxError, match="from_params"):
        arithjax.merge([ar.untrained(), ar], tmp_path / "all")
    with pytest.raises(ArithjaxError, match="no training log"):
        arithjax.plot_training(ar.untrained())


def test_merged_grafts_go_on(ar, tmp_path):
    graft = {"init": {"run": ar.path, "copy": "*"}}
    parts = [train("c2:ar,tiny", tmp_path / str(seed), graft | {"seeds": seed}) for seed in (0, 1)]
    merged = arithjax.merge(parts, tmp_path / "all")
    assert_same(
        train("c2:ar,tiny", merged.path, graft | {"train.steps": 21}).params(0), ar.params()
    )


def stop_at_step_7(spec, workdir, monkeypatch):
    signals, advance = [], loop.Ensemble.advance

    def advance_and_signal(self, start, stop):
        advance(self, start, stop)
        signals.extend([signal.SIGINT] * (stop == 7))

    with monkeypatch.context() as patch, pytest.raises(Interrupted) as stopped:
        patch.setattr(loop, "CHUNK_SECONDS", 0)
        patch.setattr(loop, "stop_requests", lambda: contextlib.nullcontext(signals))
        patch.setattr(loop.Ensemble, "advance", advance_and_signal)
        train(spec, workdir)
    return str(stopped.value)


def test_a_stopped_run_has_a_checkpoint_there_and_can_be_ended(tmp_path, monkeypatch, capsys):
    assert "--config.train.steps=7" in stop_at_step_7("c2:ar,tiny", tmp_path / "cut", monkeypatch)
    straight = train("c2:ar,tiny", tmp_path / "straight", {"train.steps": 7})
    with pytest.warns(UserWarning, match="checkpoint at step 7"):
        assert_same(arithjax.load(tmp_path / "cut").params(), straight.params())
    listed = cli(capsys, "list", tmp_path)[1].splitlines()
    assert "cut addition 0,1 7 of 20 0.000 train.epochs=5" in " ".join(listed[1].split())
    assert "7 of 7" in listed[2]

    with pytest.raises(ArithjaxError, match=r"end this run where it is, with train\.steps=7"):
        train("c2:ar,tiny", tmp_path / "cut", {"train.steps": 1})
    ended = train("c2:ar,tiny", tmp_path / "cut", {"train.steps": 7})
    assert_same(ended.params(), straight.params())
    assert ended.metrics.equals(
        straight.metrics.query("metric != 'gradient_norm'").reset_index(drop=True)
    )


def test_a_sigterm_during_a_runs_last_save_stops_the_sweep(tmp_path, monkeypatch):
    save = loop.RunWriter.save

    def save_and_signal(self, step, *rest):
        if step == 4:
            os.kill(os.getpid(), signal.SIGTERM)
        save(self, step, *rest)

    monkeypatch.setattr(loop.RunWriter, "save", save_and_signal)
    with pytest.raises(Interrupted) as stopped:
        arithjax.sweep("c2:ar,tiny", {"train.epochs": [1, 5]}, tmp_path, progress=False)
    assert stopped.value.signal_number == signal.SIGTERM
    assert [arithjax.load(x.parent).steps[-1] for x in tmp_path.glob("*/run.json")] == [4]


def test_a_cosine_schedule_cannot_be_ended_early(tmp_path, monkeypatch):
    assert "train.steps" not in stop_at_step_7("collatz:tiny", tmp_path, monkeypatch)
    with pytest.raises(ArithjaxError, match=r"ended early: optimizer\.schedule is cosine"):
        train("collatz:tiny", tmp_path, {"train.steps": 7})
