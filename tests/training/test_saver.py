"""Saving behind the trainer's back, as on an accelerator."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assert_same, train

import arithjax
from arithjax import ArithjaxError
from arithjax.errors import StorageError
from arithjax.storage.snapshots import Snapshots
from arithjax.training import capacity
from arithjax.training.ensemble import Ensemble
from arithjax.training.saver import Saver


@pytest.fixture
def held_back(monkeypatch):
    """No save is written until the last step has been taken. Gives the saves that are to fail."""
    trained, failing, advance, write = threading.Event(), set(), Ensemble.advance, Snapshots.write

    def advance_and_tell(self, start, stop):
        advance(self, start, stop)
        if stop == 20:
            trained.set()

    def write_late(self, step, *rest):
        assert trained.wait(300)
        if step in failing:
            raise StorageError("The disk is full.")
        write(self, step, *rest)

    monkeypatch.setattr(capacity, "save_backlog", lambda *_: 4)
    monkeypatch.setattr(Ensemble, "advance", advance_and_tell)
    monkeypatch.setattr(Snapshots, "write", write_late)
    return failing


def assert_same_checkpoints(run, reference):
    for step in run.steps:
        assert_same(run.params(step), reference.params(step))


def test_late_saves_hold_the_weights_of_their_own_steps(ar, held_back, tmp_path):
    run = train("c2:ar,tiny", tmp_path)
    assert run.steps == ar.steps
    assert_same_checkpoints(run, ar)


def test_a_failed_save_fails_the_run_and_is_the_last(ar, held_back, tmp_path):
    held_back.add(10)
    with pytest.raises(ArithjaxError, match="disk is full"):
        train("c2:ar,tiny", tmp_path)
    assert arithjax.load(tmp_path).steps == (0, 1)
    held_back.clear()
    run = train("c2:ar,tiny", tmp_path)
    assert run.metrics.equals(ar.metrics)
    assert_same_checkpoints(run, ar)


@pytest.mark.parametrize(("error", "expected"), [(KeyboardInterrupt, []), (MemoryError, ["next"])])
def test_only_a_second_ctrl_c_drops_the_waiting_saves(error, expected, monkeypatch):
    leaving, written, shutdown = threading.Event(), [], ThreadPoolExecutor.shutdown

    def release_during_shutdown(self, **options):
        shutdown(self, wait=False, **options)
        leaving.set()
        shutdown(self)

    monkeypatch.setattr(ThreadPoolExecutor, "shutdown", release_during_shutdown)
    with pytest.raises(error), Saver(backlog=2) as saver:
        saver.submit(leaving.wait)
        saver.submit(lambda: written.append("next"))
        raise error
    assert written == expected
