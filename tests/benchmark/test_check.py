"""`make gpu-check` rehearsed on a CPU, the PyTorch peers, and the reading of a GPU program."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest
from helpers import ROOT, cli, trainer

from arithjax.benchmark import accuracy, check, contest, hlo, missing
from arithjax.errors import ArithjaxError
from arithjax.models.kernels.table_cpu import CpuTable


def make_gpu_check(tmp_path, *lacking):
    """In a bare copy of the tree, with our packages but for those that are `lacking`."""
    for name in "arithjax", "configs":
        shutil.copytree(ROOT / name, tmp_path / "tree" / name)
    shutil.copy(ROOT / "Makefile", tmp_path / "tree")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for path in type(ROOT)(sysconfig.get_path("purelib")).iterdir():
        if not any(word in path.name for word in ("arithjax", *lacking)):
            (packages / path.name).symlink_to(path)

    command = "make", "gpu-check", f"PYTHON={tmp_path / 'env/bin/python'}", "FLAGS=--seconds=1800"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=tmp_path / "tree", env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_all_that_is_missing_is_named_and_nothing_is_installed(tmp_path):
    done = make_gpu_check(tmp_path, "ml_collections", "sklearn")
    assert done.returncode
    assert "pip install ml-collections scikit-learn" in done.stderr
    assert not (tmp_path / "tree/.venv").exists()


def test_every_dependency_is_looked_for():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert [requirement.partition(">")[0] for requirement in listed] == list(missing.DEPENDENCIES)


@pytest.mark.slow
@pytest.mark.peers
def test_the_check_is_rehearsed_in_a_bare_tree_without_transformer_lens(tmp_path):
    done = make_gpu_check(tmp_path, "transformer_lens", "beartype")
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "tree/gpu-check.json").read_text())
    assert (results["finished"], results["failed"]) == (True, [])
    assert "Passed" not in done.stdout
    assert results["streaming"][0]["answers are right"]
    assert len(results["kernels"]) == 3 * (len(accuracy.CASES) + len(accuracy.LONG_CASES))
    assert [row["analysis"] for row in results["analyses"]] == ["sharpness", "interchange"]
    assert [row["objective"] for row in results["long"]] == ["ar"]
    assert [row.get("contender") for row in results["mdm_full"]] == [
        "arithjax",
        "plain PyTorch",
        "torch.func.vmap",
        None,
    ]
    assert all(len(results[name][-1]["times as fast as"]) == 2 for name in check._RACES)


@pytest.fixture
def machine(monkeypatch):
    """The check's stages pass at once, on the machine that this describes."""
    facts = {"platform": "cpu", "jax": "", "devices": "1 x card"}

    def in_worker(function, *_):
        return function() if function is check._machine else [{"passed": True}]

    monkeypatch.setattr(check, "in_worker", in_worker)
    monkeypatch.setattr(check.ours, "describe_machine", lambda _: facts)
    monkeypatch.setenv("PATH", "")
    return facts


class Timed:
    """In place of a contender's processes."""

    failing = ()
    median, step_seconds, first_step_seconds, peak_bytes = 1, (1,), 1, 1

    def __init__(self, name, *_):
        if any(word in name for word in self.failing):
            raise ArithjaxError(f"{name} failed")

    warm_up = time_round = close = lambda _: None


@pytest.mark.parametrize(
    ("platform", "torch", "failing", "flags", "status", "words"),
    [
        ("gpu", True, (), [], 0, "Passed on 1 x card. "),
        ("gpu", True, ("vmap",), [], 1, "failed at ar_full, mdm_full, collatz"),
        ("gpu", False, (), [], 2, "PyTorch is missing"),
        ("gpu", False, (), ["--no-peers"], 0, "Passed on 1 x card; no peer was timed"),
        ("cpu", True, (), [], 0, "no accelerator was checked"),
    ],
)
def test_the_check_passes_only_what_it_has_run(
    machine, capsys, tmp_path, monkeypatch, platform, torch, failing, flags, status, words
):
    machine["platform"] = platform
    monkeypatch.setattr(contest, "has_torch", lambda: torch)
    monkeypatch.setattr(contest, "Contender", type("Failing", (Timed,), {"failing": failing}))
    found, *printed = cli(capsys, "check", "--output", tmp_path / "out.json", *flags)
    assert (found, words in "".join(printed)) == (status, True)
    assert ("Passed" in printed[0]) == ("Passed" in words)


def test_a_gpu_that_jax_does_not_use_fails_the_check(machine, capsys, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-1)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    status, _, error = cli(capsys, "check", "--output", tmp_path / "out.json")
    assert (status, "NVIDIA H100, which JAX does not use" in error) == (1, True)


@pytest.mark.parametrize(
    ("trouble", "message"), [(check._OutOfTime, "ran out of time"), (ArithjaxError, "failed at ar")]
)
def test_a_check_that_goes_wrong_fails_and_keeps_its_figures(
    machine, capsys, tmp_path, monkeypatch, trouble, message
):
    def compete(*_, **__):
        yield {"contender": "arithjax", "group": "arithjax", "ms a seed and step": 2.0}
        raise trouble

    monkeypatch.setattr(contest, "compete", compete)
    status, _, error = cli(capsys, "check", "--output", tmp_path / "out.json")
    assert (status, message in error) == (1, True)
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["kernels"] == [{"passed": True}]
    assert results["ar_full"][0]["ms a seed and step"] == 2


def test_a_kernel_that_is_a_little_wrong_fails(monkeypatch):
    embed = CpuTable._embed
    monkeypatch.setattr(CpuTable, "_embed", lambda *arguments: 1.02 * embed(*arguments))
    (found,) = accuracy.errors(trainer("c2:mdm,tiny").config, ["float32"], "cpu")
    assert (found["path"], found["passed"]) == ("the table kernel", False)


def test_a_gpus_peers_get_our_precision_cuda_graphs_and_an_ensemble():
    config = trainer("c2:ar,tiny", {"train.precision": "bfloat16"}).config
    peers = [x for x in contest.entries(config, "gpu", 10, peers=True) if "arithjax" not in x.name]
    assert {(x.group, x.seeds) for x in peers} == {
        ("the best peer, one seed at a time", 1),
        ("a torch.func.vmap ensemble", 2),
    }
    assert all(x.setups[0].keywords["graphed"] and x.setups[0].args[0] == config for x in peers)


def test_a_programs_traffic_and_arithmetic_are_counted():
    numbers = (
        '{"gemm_backend_config":{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"]}}}'
    )
    text = f"""%body (p: f32[]) -> f32[] {{
  %a = bf16[8,4]{{1,0}} parameter(0)
  %b = bf16[4,2]{{1,0}} parameter(1)
  %c = (f32[8,2]{{1,0}}, s8[4096]{{0}}) custom-call(%a, %b), custom_call_target="__cublas", backend_config={numbers}
  ROOT %d = pred[8,4]{{1,0}} fusion(%a, %a), kind=kLoop
}}
"""  # noqa: E501
    assert hlo.step_launches(text) == [
        ("c", "custom-call", 64 + 64 + 16, 128),
        ("d", "fusion", 32 + 64, 0),
    ]
