"""`make gpu-check` rehearsed on a CPU, the PyTorch peers, and the reading of a GPU program."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from helpers import ROOT, cli, trainer

from arithjax.benchmark import accuracy, check, contest, hlo
from arithjax.errors import ArithjaxError
from arithjax.models.kernels.table_cpu import CpuTable


@pytest.mark.slow
@pytest.mark.peers
def test_the_check_passes_in_a_bare_tree_without_transformer_lens(tmp_path):
    for name in "arithjax", "configs":
        shutil.copytree(ROOT / name, tmp_path / "tree" / name)
    shutil.copy(ROOT / "Makefile", tmp_path / "tree")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for path in type(ROOT)(sysconfig.get_path("purelib")).iterdir():
        if not any(word in path.name for word in ("arithjax", "transformer_lens", "beartype")):
            (packages / path.name).symlink_to(path)

    command = "make", "gpu-check", f"PYTHON={tmp_path / 'env/bin/python'}"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path / "tree", env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "tree/gpu-check.json").read_text())
    assert (results["finished"], results["failed"]) == (True, [])
    assert len(results["kernels"]) == 3 * len(accuracy.CASES)
    assert [row.get("contender") for row in results["mdm"]] == [
        "arithjax",
        "plain PyTorch",
        "torch.func.vmap",
        None,
    ]
    assert all(len(results[name][-1]["times as fast as"]) == 2 for name in ("ar", "mdm", "collatz"))


@pytest.mark.parametrize(
    ("trouble", "message"), [(check._OutOfTime, "ran out of time"), (ArithjaxError, "failed at ar")]
)
def test_a_check_that_goes_wrong_fails_and_keeps_its_figures(
    capsys, tmp_path, monkeypatch, trouble, message
):
    def compete(*_, **__):
        yield {"contender": "arithjax", "group": "arithjax", "ms a seed and step": 2.0}
        raise trouble

    def in_worker(function, *_):
        return function() if function is check._machine else [{"passed": True}]

    monkeypatch.setattr(check, "in_worker", in_worker)
    monkeypatch.setattr(
        check.ours, "describe_machine", lambda _: {"platform": "cpu", "jax": "", "devices": ""}
    )
    monkeypatch.setattr(contest, "compete", compete)
    status, _, error = cli(capsys, "check", "--output", tmp_path / "out.json")
    assert (status, message in error) == (1, True)
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["kernels"] == [{"passed": True}]
    assert results["ar"][0]["ms a seed and step"] == 2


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
