"""Clusters, containers and cards, as far as faked environments can stand in for them."""

import errno
import fcntl
import multiprocessing
import os
import time
import types

import jax
import psutil
import pytest
from helpers import cli, contents, planted, train, trainer

import arithjax
from arithjax import ArithjaxError, backend, host
from arithjax.ensemble import cluster
from arithjax.storage import files, lock
from arithjax.training import capacity, checks
from arithjax.training.ensemble import Ensemble
from arithjax.training.machine import MachineSettings

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}


@pytest.mark.parametrize(
    ("env", "tasks", "task", "expected"),
    [
        (FOUR, "1", 0, [0, 1, 2, 3]),
        (FOUR, "4(x2)", 2, [2]),
        (FOUR | {"SLURM_NODEID": "2"}, "4(x2),2", 1, [2, 3]),
        (FOUR | {"CUDA_VISIBLE_DEVICES": "3", "SLURM_GPUS_PER_TASK": "1"}, "4", 3, [0]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_PER_TASK": "gres/gpu=2"}, "2", 1, [0, 1]),
        (FOUR | {"JAX_LOCAL_DEVICE_IDS": "1"}, "1", 0, None),
        ({}, "4", 1, None),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(monkeypatch, env, tasks, task, expected):
    joined = []
    monkeypatch.setattr(
        os, "environ", env | {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(task)}
    )
    monkeypatch.setattr(jax.distributed, "initialize", lambda *arguments: joined.append(arguments))
    cluster.join()
    assert joined == [(None, None, None, expected)]


@pytest.mark.parametrize(
    ("env", "flags", "joins"),
    [
        ({"SLURM_STEP_NUM_TASKS": "1"}, [], False),
        ({"SLURM_STEP_NUM_TASKS": "2"}, [], True),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, [], True),
        ({}, ["--distributed"], True),
        ({"SLURM_STEP_NUM_TASKS": "2"}, ["--no-distributed"], False),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1", "TTY": "/dev/pts/0"}, [], False),
        # A job that was submitted from such a shell.
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, [], True),
    ],
)
def test_a_command_joins_a_cluster_that_is_detected_or_named(
    ar, capsys, monkeypatch, env, flags, joins
):
    joined = []
    monkeypatch.setattr(os, "environ", os.environ | env)
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: env.get("TTY"))
    monkeypatch.setattr(cluster, "join", lambda *_: joined.append(True))
    assert cli(capsys, "train", "--config=c2:ar,tiny", "--workdir", ar.path, *flags)[0] == 0
    assert joined == [True] * joins


def test_a_task_says_whom_it_waits_for_before_it_waits(monkeypatch, capsys):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_JOB_ID": "77", "SLURM_STEP_NODELIST": "n[1-2]"}
    monkeypatch.setattr(os, "environ", os.environ | step)
    said = []
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda *_: said.append(capsys.readouterr().err)
    )
    cluster.join()
    assert "the other 3 of the 4 tasks of Slurm job 77, on n[1-2]" in said[0]
    assert "--no-distributed" in said[0]


def test_a_pod_that_was_not_joined_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(ArithjaxError, match=r"4 hosts.*--distributed"):
        train("c2:ar,tiny", tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_many_cores_share_the_memory_only_as_far_as_they_have_seeds(monkeypatch):
    one = trainer("collatz:scratch")
    monkeypatch.setattr(host, "memory_bytes", lambda: 256 * 10**9)
    monkeypatch.setattr(host, "free_bytes", lambda: 256 * 10**9)
    monkeypatch.setattr(jax, "local_device_count", lambda: 128)
    assert capacity.plan_sharding(one, 4, MachineSettings()).threads == 4
    assert 4 < capacity.plan_sharding(one, 128, MachineSettings()).threads < 128


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": 3 * 10**8, "job/step/memory.max": "max"}),
        ("5:cpu:/job\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 3 * 10**8}),
    ],
)
def test_a_cgroups_memory_limit_counts(tmp_path, monkeypatch, membership, limits):
    for name, text in (limits | {"membership": membership}).items():
        files.write_file(tmp_path / name, f"{text}\n")
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    assert host.memory_bytes() == 3 * 10**8


def unsupported(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("name", [files.LEASE, files.LOCK])
def test_a_trainer_that_has_lost_its_lock_writes_no_more(ar, tmp_path, monkeypatch, name):
    advance, taken = Ensemble.advance, []

    def advance_and_lose(self, start, stop):
        advance(self, start, stop)
        if stop == 10:
            (tmp_path / name).unlink()
            (tmp_path / name).write_text("another's")
            taken.append(contents(tmp_path))

    if name == files.LEASE:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    with monkeypatch.context() as patch, pytest.raises(ArithjaxError, match="lost its lock"):
        patch.setattr(Ensemble, "advance", advance_and_lose)
        train("c2:ar,tiny", tmp_path)
    assert [contents(tmp_path)] == taken
    (tmp_path / name).unlink()
    assert train("c2:ar,tiny", tmp_path).metrics.equals(ar.metrics)


def test_a_disk_that_cannot_rename_folders_is_named_before_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(type(tmp_path), "rename", unsupported)
    with pytest.raises(ArithjaxError, match=r"Cannot rename .*0\.partial.*mounted bucket"):
        train("c2:ar,tiny", tmp_path)


@pytest.mark.slow
def test_without_flock_a_living_holder_keeps_the_lock_and_a_killed_one_does_not(
    tmp_path, monkeypatch
):
    def hold():
        with lock.Lock(tmp_path):
            time.sleep(60)

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)
    holder = multiprocessing.get_context("fork").Process(target=hold, daemon=True)
    with pytest.warns(RuntimeWarning, match="fork"):
        backend.platform()
        holder.start()
    while not (tmp_path / files.LEASE).exists():
        assert holder.is_alive()
    with pytest.raises(ArithjaxError, match="already training"), lock.Lock(tmp_path):
        pass
    holder.kill()
    holder.join()
    assert train("c2:ar,tiny", tmp_path).steps[-1] == 20


def card(monkeypatch, platform, **facts):
    device = types.SimpleNamespace(platform=platform, device_kind="Tesla T4", **facts)
    monkeypatch.setattr(checks, "jax", types.SimpleNamespace(local_devices=lambda: [device]))


def test_a_card_without_bfloat16_refuses_to_train_in_it_and_still_analyses(tmp_path, monkeypatch):
    half = {"train.precision": "bfloat16"}
    planted("c2:mdm,tiny", tmp_path / "run", half)
    card(monkeypatch, "gpu", compute_capability="7.5")
    with pytest.raises(ArithjaxError, match=r"Tesla T4 has no bfloat16.*train\.precision=float32"):
        train("c2:mdm,tiny", tmp_path / "other", half)
    assert not (tmp_path / "other").exists()
    assert set(arithjax.analyze(tmp_path / "run", "geometry").seed) == {0, 1}


@pytest.mark.parametrize(
    ("platform", "capability", "words"),
    [
        ("gpu", "9.0", "tf32"),
        ("gpu", "7.5", "float32 (this device has no tf32)"),
        ("tpu", "", "tf32 (three bfloat16 passes on a TPU)"),
    ],
)
def test_the_start_up_line_says_what_tf32_is_here(monkeypatch, platform, capability, words):
    card(monkeypatch, platform, compute_capability=capability)
    assert checks.require_precision("tf32") == words
