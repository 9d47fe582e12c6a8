"""The runs in format_1/ were written by the first release. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import contents

import arithjax

FIXTURES = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_format_1_run_opens_whole_when_moved_and_read_only(tmp_path, name):
    folder, expected = shutil.copytree(FIXTURES / name, tmp_path / "dé placé"), EXPECTED[name]
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o555)
    before, run = contents(folder), arithjax.load(folder)
    assert (run.seeds, run.steps) == ((0, 1), (0, 4))
    assert run.metrics.query("metric == 'loss'").value.tolist() == expected["loss"]
    assert run.held_out.prompt[:3].tolist() == expected["held_out"]
    assert run.training_set.prompt[:, :3].tolist() == expected["training_set"]
    for step, logits in zip(run.steps, expected["logits"], strict=True):
        found = run.activations(expected["problem"], "logits", step, digit=1)["logits"]
        np.testing.assert_allclose(found, logits, atol=1e-4)
    assert contents(folder) == before
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)


def test_a_format_1_run_goes_on_training(tmp_path):
    folder = shutil.copytree(FIXTURES / "mdm", tmp_path / "run")
    config = arithjax.load(folder).config.to_dict()
    config["train"]["steps"] = 10
    loss = arithjax.train(config, folder, progress=False).metrics.query(
        "metric == 'loss' and step == 10"
    )
    np.testing.assert_allclose(loss.value, EXPECTED["mdm"]["loss_at_10"], atol=1e-4)


def test_a_run_describes_itself(ar):
    description = json.loads((ar.path / "run.json").read_text())
    (environment,) = description["environments"]
    assert description["format"] == 1
    assert description["config"]["train"]["precision"] == "float32"
    assert environment["libraries"]["arithjax"] == arithjax.__version__
    assert environment["device_count"] >= 1
