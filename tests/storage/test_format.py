"""Each format_N/ was written by the release that brought that format, and format_2_mended/ by the
release of format 2, in ways that have changed since. Never write one again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import contents

import arithjax
from arithjax.config import resolve
from arithjax.storage import migrate
from arithjax.toolkit import answer_input

HERE = Path(__file__).parent
EXPECTED = {
    f"{path.parent.name}/{name}": values
    for path in sorted(HERE.glob("format_*/expected.json"))
    for name, values in json.loads(path.read_text()).items()
}
RESUMED = json.loads((HERE / "format_1_resumed.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_run_opens_whole_when_moved_and_read_only(tmp_path, name):
    moved = shutil.copytree((HERE / name).parent, tmp_path / "dé placé")
    folder, expected = moved / Path(name).name, EXPECTED[name]
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o555)
    before, run = contents(folder), arithjax.load(folder)
    assert (run.seeds, run.steps) == ((0, 1), (0, 4))
    assert run.metrics.query("metric == 'loss'").value.tolist() == expected["loss"]
    assert run.held_out.prompt[:3].tolist() == expected["held_out"]
    assert run.training_set.prompt[:, :3].tolist() == expected["training_set"]
    for step, logits in zip(run.steps, expected["logits"], strict=True):
        found = run.activations(
            expected["problem"], "logits", step, digit=1, answer_input=answer_input(run)
        )["logits"]
        np.testing.assert_allclose(found, logits, atol=1e-4)
    assert contents(folder) == before
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "loss_at_10" in EXPECTED[name]])
def test_a_released_run_goes_on_training(tmp_path, name):
    folder = shutil.copytree(HERE / name, tmp_path / "run")
    config = arithjax.load(folder).config.to_dict()
    config["train"]["steps"] = 10
    loss = arithjax.train(config, folder, progress=False).metrics.query(
        "metric == 'loss' and step == 10"
    )
    np.testing.assert_allclose(loss.value, EXPECTED[name]["loss_at_10"], atol=1e-4)


@pytest.mark.parametrize("name", RESUMED)
def test_a_format_1_run_resumes_as_its_release_did(name, tmp_path):
    folder = shutil.copytree(HERE / "format_1" / name, tmp_path / "run")
    config = arithjax.load(folder).config.to_dict()
    config["train"]["steps"] = 10
    run = arithjax.train(config, folder, progress=False)
    loss, params = run.metrics.query("metric == 'loss' and step == 10").value, run.params()
    np.testing.assert_allclose(loss, RESUMED[name]["loss"], atol=1e-4)
    bias = params.get("decoder", params)["unembed"]["bias"]
    np.testing.assert_allclose(bias, RESUMED[name]["unembed_bias"], atol=1e-5)
    assert json.loads((folder / "run.json").read_text())["format"] == 3


def test_an_accuracy_that_was_logged_in_float32_is_read_exactly(ar):
    config = resolve(arithjax.preset("c2:ar,tiny", {"eval.size": 100}))
    log = pd.DataFrame({"metric": ["held_out_accuracy", "loss"], "value": 0.699999988})
    upgraded = migrate.log(log, {"format": 1, "parent": None}, config, ar.lineage)
    assert upgraded.value.tolist() == [0.7, 0.699999988]


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name].get("trained_on")])
def test_a_released_run_that_trained_on_its_test_problems_says_so(name):
    run = arithjax.load(HERE / name)
    table = arithjax.analyze(run, "accuracy")
    assert table.query("metric == 'trained_on'").value.tolist() == EXPECTED[name]["trained_on"]
    # An older log did not leave them out.
    assert ("held_out_accuracy" in set(run.metrics.metric)) == name.startswith("format_3")


def test_a_run_describes_itself(ar):
    description = json.loads((ar.path / "run.json").read_text())
    (environment,) = description["environments"]
    assert description["format"] == 3
    assert description["config"]["train"]["precision"] == "float32"
    assert environment["libraries"]["arithjax"] == arithjax.__version__
    assert environment["device_count"] >= 1
