import re
import shutil
import types

import pytest
from helpers import contents, shipped, train

import arithjax
from arithjax.config import make_config, resolve
from arithjax.errors import InputError, StorageError
from arithjax.papers.checkpoints import keeping_what_is_read
from arithjax.studies import Condition, forecast
from arithjax.studies.plan import PlannedRun, plan_runs
from arithjax.training import checks
from arithjax.training.machine import MachineSettings
from arithjax.training.writer import checkpoint_steps

FIRST = Condition("first", "First", "c2:ar,tiny")
GRAFT = Condition("graft", "Graft", "c2:ar,tiny", {"init.copy": ("*",)}, source="first")


def study_of(*runs):
    class Planned(arithjax.Study):
        name = "planned"

        def conditions(self, scale):
            return runs

    return Planned


def leave_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=size))


def steps_of(condition):
    config = resolve(make_config(condition.config(), {"init.run": condition.source}))
    return sorted(checkpoint_steps(config))


def test_a_study_is_refused_whole_and_takes_the_advice(tmp_path, monkeypatch, capsys):
    # Either run needs 1.3 MB, and both together 2.0.
    leave_free(monkeypatch, 1_700_000)
    study, folder = study_of(FIRST, GRAFT), tmp_path / "study"
    with pytest.raises(StorageError, match=r"needs about 2\.\d MB of disk.*--only"):
        arithjax.reproduce(study, "tiny", folder)
    assert not folder.exists()

    arithjax.reproduce(study, "tiny", folder, only="first")
    capsys.readouterr()
    # The finished run needs no more.
    monkeypatch.setattr(forecast, "_FIRST_SECONDS", 0)
    arithjax.reproduce(study, "tiny", folder)
    notes = capsys.readouterr().err
    assert re.search(r"Training 1 run\(s\) on \d x .+, in float32, with up to 1\.\d MB", notes)
    assert "training has an estimated" in notes


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.d_model": 512}, "condition last cannot be trained. One seed needs"),
        ({"train.precision": "bfloat16"}, "no bfloat16"),
    ],
)
def test_a_last_run_that_the_device_cannot_train_stops_the_first(
    overrides, message, tmp_path, monkeypatch
):
    card = types.SimpleNamespace(compute_capability="7.5", device_kind="T4", platform="gpu")
    monkeypatch.setattr(checks, "jax", types.SimpleNamespace(local_devices=lambda: [card]))
    last = Condition("last", "Last", "c2:ar,tiny", overrides)
    with pytest.raises(InputError, match=message):
        arithjax.reproduce(study_of(FIRST, last), "tiny", tmp_path / "study", memory_gb=0.02)
    assert not list(tmp_path.iterdir())


def test_a_studys_analyses_keep_to_its_memory(tmp_path):
    analysed = Condition("first", "First", "c2:ar,tiny", analyses={"accuracy": {}})
    arithjax.reproduce(study_of(FIRST), "tiny", tmp_path)
    with pytest.raises(InputError, match="raise memory_gb"):
        arithjax.reproduce(study_of(analysed), "tiny", tmp_path, memory_gb=1e-6)


def test_a_sweep_whose_points_take_turns_is_refused_whole(tmp_path, monkeypatch):
    leave_free(monkeypatch, 1_700_000)
    with pytest.raises(StorageError, match=r"needs about 2\.\d MB of disk"):
        arithjax.sweep("c2:ar,tiny", {"train.epochs": [4, 5]}, tmp_path / "sweep")
    assert not list(tmp_path.iterdir())


def test_a_begun_run_is_not_told_to_change_its_checkpoints(ar_copy, monkeypatch):
    leave_free(monkeypatch, 1000)
    with pytest.raises(StorageError, match=r"is free\. Free some, and run the same command"):
        train("c2:ar,tiny", ar_copy, {"train.epochs": 6})


def test_a_run_that_began_with_more_checkpoints_goes_on_with_them(tmp_path):
    arithjax.reproduce(study_of(FIRST), "tiny", tmp_path, progress=False)
    thinned = study_of(*keeping_what_is_read([FIRST, GRAFT]))
    arithjax.reproduce(thinned, "tiny", tmp_path, overrides={"train.epochs": 6}, progress=False)
    assert list(arithjax.load(tmp_path / "runs/first").steps) == [0, 1, 10, 20, 24]
    assert list(arithjax.load(tmp_path / "runs/graft").steps) == [0, 24]

    before = contents(tmp_path)
    more = {"train.epochs": 6, "checkpoint.every": 7}
    with pytest.raises(InputError, match=r"checkpoint\.every is None there and 7 here"):
        arithjax.reproduce(thinned, "tiny", tmp_path, overrides=more)
    assert contents(tmp_path) == before


def test_the_collatz_study_keeps_the_checkpoints_that_it_reads():
    kept = {x.name: steps_of(x) for x in shipped("study")["collatz"]().conditions("paper")}
    over_training = {name for name, steps in kept.items() if len(steps) > 2}
    assert over_training == {
        *("scratch", "encoder_transplant", "decoder_transplant", "decoder_rewind"),
        *("random_encoder", "base_2", "base_3", "base_8"),
    }
    assert 2000 in kept["scratch"]
    assert kept["base_24"] == [0, 500_000]


@pytest.mark.parametrize("study", shipped("study").values())
def test_no_shipped_study_keeps_checkpoints_for_a_run_that_it_reads_at_the_end(study):
    for one in study().conditions("quick"):
        is_read = any(not callable(x) and x.get("step") == "all" for x in one.analyses.values())
        assert (len(steps_of(one)) > 2) == is_read, one.name
    assert not any(path.startswith("checkpoint") for path in study().fixed("quick"))


def test_the_source_of_a_rewind_keeps_its_checkpoints():
    rewind = Condition("rewind", "Rewind", "c2:ar,tiny", {"init.copy": ("*@10",)}, source="first")
    source, rewound = keeping_what_is_read([FIRST, rewind])
    assert (steps_of(source), steps_of(rewound)) == ([0, 1, 10, 20], [0, 20])


def test_a_steps_work_follows_the_seeds_and_the_batch(tmp_path):
    larger = {"seeds": range(6), "train.batch_size": 128}
    configs = {"a": resolve("c2:ar,tiny"), "b": resolve(make_config("c2:ar,tiny", larger))}
    runs = plan_runs(configs, tmp_path, MachineSettings()).runs
    assert runs["b"].step_work == 6 * runs["a"].step_work


def test_the_estimate_weighs_each_run_by_its_work(capsys):
    runs = {
        "done": PlannedRun(0, 10, step_work=1),
        "small": PlannedRun(0, 600, step_work=1),
        "large": PlannedRun(100, 300, step_work=3),
    }
    pace = forecast.Forecast(runs)
    pace.record("done", 0, 10, seconds=1)
    assert not capsys.readouterr().err
    # A unit of work takes a tenth of a second, and 500 + 3 * 200 are left.
    pace.record("small", 0, 100, seconds=10)
    assert "an estimated 110 seconds to go" in capsys.readouterr().err
    pace.record("small", 100, 200, seconds=10)
    assert not capsys.readouterr().err
