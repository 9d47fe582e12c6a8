import subprocess
import sys

import pytest
from helpers import ROOT, assert_same, cli, finish, start

import arithjax


@pytest.mark.parametrize(
    "script", [*sorted(ROOT.glob("launch/*.py")), ROOT / "analysis/probes.py"], ids=lambda p: p.stem
)
def test_help_answers_without_importing_jax(script):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", script, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.startswith("usage: arithjax")
    assert "arithjax.cli" in result.stderr
    assert not [line for line in result.stderr.splitlines() if line.endswith((" jax", " pandas"))]


def test_a_sloppy_command_trains_the_same_run(ar, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    words = [
        "--config.seeds=0,",
        "1",
        "--config.train.epochs",
        "5e0",
        "--config=configs/c2.py:AR,",
        "tiny",
    ]
    assert cli(capsys, "train", *words, "--workdir=~/mes résultats/un")[0] == 0
    assert_same(arithjax.load(tmp_path / "mes résultats/un").params(), ar.params())


def test_the_default_workdir_is_readable_and_resumes(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(capsys, "train", "--config=c2:ar,tiny", "--config.train.epochs=1")
    assert "Resuming" in cli(capsys, "train", "--config=c2:ar,tiny")[2]
    assert arithjax.train("c2:ar,tiny").path == tmp_path / "runs/c2-ar-tiny"


def test_predict_and_presets(mdm, capsys, tmp_path):
    _, output, _ = cli(
        capsys, "predict", "12+345", "--workdir", mdm.path, "1+1", "--trace", tmp_path / "t.png"
    )
    assert output.splitlines()[1].split() == ["true", "357", "2"]
    assert output.splitlines()[3].split() == ["seed", "1", *mdm.predict(["12+345", "1+1"])[1]]
    assert (tmp_path / "t.png").is_file()
    assert len(cli(capsys, "presets")[1].splitlines()) == len(list(ROOT.glob("configs/*.py")))


@pytest.mark.slow
def test_the_benchmark_runs():
    output = finish(start("benchmark", "--only=mdm", "--scale=tiny", "--rounds=1", "--no-peers"))
    assert "times the plain model" in output
