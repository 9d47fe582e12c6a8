"""The manual's code runs, at the tiny scale, and its references are complete."""

import inspect
import re
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from helpers import ROOT, code_blocks, shipped

import arithjax
from arithjax import catalogue
from arithjax.config import resolve
from arithjax.config.fields import flatten
from arithjax.config.presets import summaries


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def prose(path):
    return re.sub(r"(?s)```.*?```", "", path.read_text())


def python_blocks(name):
    return code_blocks(ROOT / "docs" / f"{name}.md")


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(python_blocks("tutorial")), names)
    assert names["patched"].shape == (2, 1)
    assert (tmp_path / "trace.png").is_file()


@pytest.mark.parametrize(
    ("name", "result"), [("circuits", "slopes"), ("comparing", "table"), ("dynamics", "lowest")]
)
def test_a_pages_example_runs(name, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(python_blocks(name)), names := {"__name__": "page"})
    assert len(names[result]) == {"slopes": 2, "table": 7, "lowest": 6}[result]


@pytest.mark.long
def test_the_page_on_decoding_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(python_blocks("decoding")), names := {"__name__": "page"})
    assert names["table"].query("decoder == 'calm'").setting.nunique() == 3
    laws = arithjax.check_laws(names["Calm"], cases=["varied_mdm", "fixed_ar"])
    assert laws.outcome.tolist() == ["holds", "does not apply"] * 3


def test_the_toolkits_analysis_matches_heads_and_draws_its_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("toolkit")[0], names := {"__name__": "page"})
    run, params = names["run"], names["run"].params()
    assert (tmp_path / "peaks.png").is_file()
    for name, dense in params["layer_0"]["attention"].items():
        for leaf in [dense["kernel"]] if name == "output" else dense.values():
            leaf[:] = np.roll(leaf, 8, axis=1 if name == "output" else -1)
    runs = {"a": run, "b": run.with_params(params)}
    matched, own = (
        arithjax.compare(runs, "head_peak", metric="peak", heads=x).difference.abs().max()
        for x in ("matched", "own")
    )
    assert matched < 1e-6 < 1e-4 < own


@pytest.mark.long
def test_the_task_on_tokens_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("tasks")[2], names := {"__name__": "page"})
    assert names["run"].task.answer_text(("a", "b", "c")) == "c b a"


@pytest.mark.long
def test_the_scratchpad_and_the_mixture_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("tasks")[3], names := {"__name__": "page"})
    assert names["run"].task.scratchpad_words((975,)) == ("9", "then", "1", "6")
    exec(python_blocks("mixtures")[0], names)
    assert (tmp_path / "both.png").is_file()


@pytest.fixture
def task_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_task.py").write_text(python_blocks("tasks")[0])
    return tmp_path / "my_task.py"


def test_the_example_task_trains_and_is_analysed(task_file, monkeypatch):
    monkeypatch.syspath_prepend(task_file.parent)
    names = {}
    exec(python_blocks("tasks")[1], names)
    run = arithjax.load(names["run"].path)
    assert run.config.task.base == 7
    assert run.predict("40/7", decoder="entropy").shape == (2, 1)
    for name in "accuracy", "probes", "svm_decoding", "alignment", "erasure":
        assert set(arithjax.analyze(run, name).seed) == {0, 1}


@pytest.mark.long
def test_the_built_wheel_works_from_another_directory(task_file):
    def run(*command, status=0):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    here = task_file.parent
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", here / "dist", ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", here / "env")
    python, command = here / "env/bin/python", here / "env/bin/arithjax"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *here.glob("dist/*.whl"),
    )
    # The dependencies are borrowed; their .pth files, and so the checkout, are not.
    (packages,) = here.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import arithjax; print(arithjax.__file__)").startswith(str(packages))
    for name in (
        "py.typed",
        "reporting/report.html.jinja",
        "papers/published.toml",
        "toolkit/__init__.pyi",
    ):
        assert (packages / "arithjax" / name).is_file()

    assert run(command, "--version") == f"arithjax {arithjax.__version__}\n"
    assert len(run(command, "presets").splitlines()) == len(summaries())
    own, order = "--import=my_task.py", "--config.task.digit_order=lsd_first"
    run(command, "train", "--config=custom:encoder_decoder,tiny", own, order, "--workdir=run")
    assert "pass --import=FILE" in run(command, "predict", "--workdir=run", "40/7", status=2)
    assert "erased_exact_match" in run(command, "analyze", "erasure", "--workdir=run", own)


def test_the_references_name_every_setting_preset_analysis_and_option():
    settings = {
        path
        for name in summaries()
        if name not in ("custom", "retrain")
        for path in flatten(resolve(name).to_dict())
    }
    for name, words in {
        "configuration": [*settings, *summaries()],
        "toolkit": [x for x in arithjax.toolkit.__all__ if x[0].islower()],
        "analyses": [
            *shipped("analysis"),
            *(f"--{option.replace('_', '-')}" for option in catalogue.options()),
        ],
    }.items():
        assert not [word for word in words if f"`{word}`" not in page(name)]


def test_links_lead_somewhere():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(path)):
            target = path.parent / name if name else path
            assert target.exists(), (path, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
                anchors = [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
                assert anchor in anchors, (path, anchor)


def test_the_api_reference_has_every_public_name():
    text = (ROOT / "docs/api/arithjax.rst").read_text()
    public = {x for x in arithjax.__all__ if not inspect.ismodule(getattr(arithjax, x))}
    assert public <= set(re.findall(r":: (\w+)\n", text))
