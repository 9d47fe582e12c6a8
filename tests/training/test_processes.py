"""Real processes: killed, signalled, out of disk, on other device counts, and in a cluster."""

import resource
import signal
import socket
import subprocess
import sys

import pytest
from helpers import assert_close, assert_same, finish, start, train, wait_until, without_key_bias

import arithjax
from arithjax import backend

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not backend.on_cpu(), reason="counts CPU devices, and races their saves"),
]

SPEC, STEPS = "c2_resampled:mdm,tiny", 120
OVERRIDES = {"train.steps": STEPS, "checkpoint.every": 10}


def command(workdir, steps=STEPS):
    flags = [
        f"--config.{path}={value}" for path, value in (OVERRIDES | {"train.steps": steps}).items()
    ]
    return "train", f"--config={SPEC}", *flags, f"--workdir={workdir}"


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return train(SPEC, tmp_path_factory.mktemp("straight"), OVERRIDES)


def assert_same_run(workdir, reference):
    run = arithjax.load(workdir)
    # A signal adds a checkpoint of its own.
    for step in reference.steps:
        assert_same(run.params(step), reference.params(step))
    assert (workdir / "metrics.csv").read_text() == (reference.path / "metrics.csv").read_text()
    assert not list(workdir.rglob("*.partial"))


def test_kills_and_signals_lose_nothing(tmp_path, straight):
    for trigger, sent in [
        ("resume/10.partial", signal.SIGKILL),
        ("checkpoints/30.partial", signal.SIGKILL),
        ("checkpoints/50", signal.SIGTERM),
        ("checkpoints/80", signal.SIGINT),
    ]:
        process = start(*command(tmp_path))
        passed = tmp_path / "checkpoints" / trigger.partition("/")[2].removesuffix(".partial")
        wait_until(lambda t=trigger, p=passed: (tmp_path / t).exists() or p.exists(), process)
        process.send_signal(sent)
        output = finish(process, -sent if sent == signal.SIGKILL else 128 + sent)
        assert sent == signal.SIGKILL or "Run the same command to go on" in output
    train(SPEC, tmp_path, OVERRIDES)
    assert_same_run(tmp_path, straight)


def test_a_failed_write_fails_the_run_and_spares_the_last_checkpoint(tmp_path, straight):
    train(SPEC, tmp_path, OVERRIDES | {"train.steps": 10})
    process = start(
        *command(tmp_path),
        env={"PYTHONDONTWRITEBYTECODE": "1", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "999"},
    )
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (8000, 8000))
    output = finish(process, 1)
    assert f"Cannot write {tmp_path / 'resume' / '20'}" in output
    assert "Traceback" not in output
    assert_same(arithjax.load(tmp_path).params(10), straight.params(10))
    train(SPEC, tmp_path, OVERRIDES)
    assert_same_run(tmp_path, straight)


def test_a_run_moves_between_device_counts(tmp_path, straight):
    train(SPEC, tmp_path, OVERRIDES | {"train.steps": 10})
    assert "on 1 x" in finish(start(*command(tmp_path, 20), env={"JAX_NUM_CPU_DEVICES": "1"}))
    run = train(SPEC, tmp_path, OVERRIDES | {"train.steps": 30})
    assert_close(without_key_bias(run.params()), without_key_bias(straight.params(30)))


def free_address():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{spare.getsockname()[1]}"


def in_two_processes(*flags, own=((), ())):
    cluster, env = (
        (f"--coordinator={free_address()}", "--processes=2"),
        {"JAX_NUM_CPU_DEVICES": "1"},
    )
    return [start(*flags, *own[i], *cluster, f"--process-id={i}", env=env) for i in (0, 1)]


def test_joined_processes_with_different_runs_are_refused(tmp_path):
    own = [[f"--config.seeds={seed}"] for seed in (0, 1)]
    for process in in_two_processes(*command(tmp_path), own=own):
        assert "differ in their config" in finish(process, 2)
    assert not list(tmp_path.iterdir())


def test_a_job_that_was_joined_in_python_ends_on_a_sigterm_while_it_compiles(tmp_path):
    code = (
        f"import jax, arithjax; jax.distributed.initialize({free_address()!r}, 1, 0);"
        f"arithjax.train({SPEC!r}, {str(tmp_path)!r})"
    )
    process = subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE)
    wait_until((tmp_path / "run.json").exists, process)
    process.terminate()
    finish(process, -signal.SIGTERM)
    assert not (tmp_path / "checkpoints").exists()


def test_two_processes_train_checkpoint_and_resume(tmp_path, straight):
    for steps in 10, 20:
        processes = in_two_processes(*command(tmp_path, steps), "--config.seeds=0,1,2")
        leader, _ = [finish(process) for process in processes]
    assert "Resuming" in leader
    assert "on 2 x" in leader
    assert "Waiting up to 5 minutes for the other 1 of 2 processes" in leader
    run = arithjax.load(tmp_path)
    assert_close(
        [leaf[:2] for leaf in without_key_bias(run.params())], without_key_bias(straight.params(20))
    )
    assert not run.metrics.duplicated(["seed", "step", "metric"]).any()


@pytest.mark.long
def test_the_other_processes_wait_while_the_first_writes_a_studys_report(tmp_path):
    flags = "reproduce", "--study=addition", "--scale=tiny", "--only=ar_c2", "--workdir", tmp_path
    leader, follower = in_two_processes(*flags)
    finish(follower)
    assert (tmp_path / "report.html").is_file()
    assert "Report:" in finish(leader)
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["ar_c2"]
    assert (tmp_path / "report/data/alignment.csv").is_file()
