"""What commit 8ef6c26 offered keeps working. The files beside this one are from that commit:
its tutorial and task page, and in surface.json what its code gave. Never write them again."""

import inspect
import json
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli, code_blocks

import arithjax
from arithjax.config import make_config, resolve
from arithjax.config.fields import flatten
from arithjax.config.naming import default_workdir

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text())


def test_names_and_attributes_remain(ar):
    for owner, key in (arithjax, "names"), (ar, "run_attributes"), (ar.task, "task_attributes"):
        assert not [name for name in RELEASED[key] if not hasattr(owner, name)]
    for path in RELEASED["defaults"]:
        group, _, name = path.replace("model.decoder.", "model.").rpartition(".")
        assert hasattr(getattr(ar.config, group) if group else ar.config, name), path


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_signature_only_gains_optional_arguments(name):
    now = {
        p.name: [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    }
    then = RELEASED["signatures"][name]
    positional = [p for p in then if p[1] == "POSITIONAL_OR_KEYWORD"]
    assert list(now.values())[: len(positional)] == positional
    assert [now.pop(p[0]) for p in then] == then
    assert all(default or kind.startswith("VAR_") for _, kind, default in now.values())


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_remains(command, capsys):
    with pytest.raises(SystemExit):
        cli(capsys, command, "--help")
    assert set(RELEASED["flags"][command]) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_defaults_and_presets_keep_their_values():
    for spec, changed in {None: {}, **RELEASED["presets"]}.items():
        config = arithjax.preset(spec) if spec else make_config()
        now, then = (
            json.loads(json.dumps(flatten(config.to_dict()))),
            RELEASED["defaults"] | changed,
        )
        assert {path: now[path] for path in then} == then, spec


@pytest.mark.parametrize(("spec", "overrides", "named", "name"), RELEASED["workdirs"])
def test_a_run_is_looked_for_where_it_was_put(spec, overrides, named, name):
    config = resolve(arithjax.preset(spec, overrides))
    assert default_workdir(config, spec if named else None).name == name


@pytest.mark.parametrize("name", RELEASED["resumed"])
def test_a_format_1_run_resumes_as_it_did(name, tmp_path):
    folder = shutil.copytree(ROOT / "tests/storage/format_1" / name, tmp_path / "run")
    config, then = arithjax.load(folder).config.to_dict(), RELEASED["resumed"][name]
    config["train"]["steps"] = 10
    run = arithjax.train(config, folder, progress=False)
    loss, params = run.metrics.query("metric == 'loss' and step == 10").value, run.params()
    np.testing.assert_allclose(loss, then["loss"], atol=1e-4)
    bias = params.get("decoder", params)["unembed"]["bias"]
    np.testing.assert_allclose(bias, then["unembed_bias"], atol=1e-5)
    assert json.loads((folder / "run.json").read_text())["format"] == 3


@pytest.mark.long
def test_the_released_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(code_blocks(HERE / "tutorial.md")), names)
    assert names["patched"].shape == (2, 1)
    assert (tmp_path / "trace.png").is_file()


@pytest.mark.long
def test_the_released_task_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    task, program = code_blocks(HERE / "tasks.md")
    (tmp_path / "my_task.py").write_text(task)
    exec(program, names := {})
    assert arithjax.load(names["run"].path, task="my_task.py").config.task.base == 7
    (commands,) = code_blocks(HERE / "tasks.md", "sh")
    for command in commands.splitlines():
        assert cli(capsys, *command.split()[1:])[0] == 0
    assert (tmp_path / "runs/division/analysis/probes.csv").is_file()
