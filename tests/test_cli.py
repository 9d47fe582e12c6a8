import subprocess
import sys

import pytest
from helpers import ROOT, assert_same, cli, finish, start

import arithjax
from arithjax.cli.parsing import parse, split_values


@pytest.mark.slow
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


@pytest.mark.long
def test_the_benchmark_runs():
    output = finish(start("benchmark", "--only=mdm", "--scale=tiny", "--rounds=1", "--no-peers"))
    assert "times as fast as the Flax model" in output


@pytest.mark.slow
@pytest.mark.peers
def test_the_waits_are_timed_beside_transformer_lens_which_finds_our_effects():
    flags = "--only=first_result,patching", "--scale=tiny", "--seeds=2", "--rounds=1"
    output = finish(start("benchmark", *flags))
    assert output.count("times as fast as the peer") == output.count("TransformerLens") == 2


@pytest.mark.parametrize(
    "text",
    [
        "--config=c2:ar,tiny\n--config.seeds=3,4\n",
        "\N{BYTE ORDER MARK}# a note\r\n\r\n  --config=c2:ar,tiny \r\n--config.seeds 3, 4",
        "\N{BYTE ORDER MARK}--config c2:ar,tiny --config.seeds='3,4'\n",
    ],
)
def test_a_flagfile_stands_for_its_flags_and_yields_to_later_ones(tmp_path, text):
    (tmp_path / "flags").write_text(f"{text}\n--workdir=early", "utf-8")
    flags = parse(["train", f"--flagfile={tmp_path / 'flags'}", "--workdir=late"])
    assert (flags.config, flags.overrides, flags.workdir) == (
        "c2:ar,tiny",
        {"seeds": "3,4"},
        "late",
    )


def test_no_typed_value_is_dropped_or_misread(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert split_values("(0,1),[2, 3],4") == ["(0,1)", "[2, 3]", "4"]
    assert parse(["analyze", "probes", "--workdir=a", "--step=1", "--step", "10"]).step == "1,10"
    for flags, message in [
        (["--workdir=a", "--workdir=b"], "one directory, not a and b"),
        (["--workdir=gs://bucket/run"], "is a URL"),
        (["--flagfile=absent"], "Cannot read the flagfile"),
    ]:
        status, _, error = cli(capsys, "train", "--config=c2:tiny", *flags)
        assert (status, message in error) == (2, True)
    assert not list(tmp_path.iterdir())


def test_the_training_picture_has_a_line_for_each_seed_on_log_axes(ar, capsys, tmp_path):
    assert cli(capsys, "plot", "--workdir", ar.path, "--output", tmp_path / "a.png")[0] == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    panels = {axes.get_ylabel(): axes for axes in arithjax.plot_training(ar).axes}
    assert list(panels) == ["loss", "exact match", "weight norm", "gradient norm"]
    assert (panels["loss"].get_xscale(), panels["loss"].get_yscale()) == ("log", "log")
    logged = ar.metrics.query("metric == 'held_out_loss' and step > 0").sort_values(
        ["seed", "step"]
    )
    drawn = panels["loss"].lines[1].get_ydata().reshape(2, 3)
    assert drawn[:, :2].ravel().tolist() == logged.value.tolist()


@pytest.mark.slow
def test_a_closed_pipe_loses_no_file(ar, tmp_path):
    process = start("analyze", "thresholds", "--workdir", ar.path, "--output", tmp_path)
    process.stdout.close()
    assert process.wait() == 0
    assert (tmp_path / "thresholds.csv").is_file()
