import shutil

import pandas as pd
import pytest
from helpers import ROOT, cli

import arithjax
from arithjax.studies import Condition, Section, above, cache
from arithjax.studies.results import Results


def test_a_users_study_has_sections_and_is_rebuilt_from_its_tables(tmp_path, capsys):
    def largest(run, step):
        value = run.params(step)["unembed"]["bias"].max(axis=1)
        return {"seed": run.seeds, "metric": "largest", "value": value, "of": "01"}

    def sizes(results):
        yield (
            "sizes",
            "The largest bias.",
            [{"Bias": results.cell("bias", "ar", "largest", of="01")}],
        )

    class Biases(arithjax.Study):
        name = "biases"
        headline = ("second",)
        sections = (Section("Sizes", "Of the biases.", ("fir*",), sizes),)

        def conditions(self, scale):
            return [Condition("ar", "AR", "c2:ar,tiny", analyses={"bias": largest})]

        def claims(self, results):
            for id in "first", "second":
                yield above(
                    f"The {id} holds", "bias", results.by_seed("bias", "ar", "largest"), id=id
                )

    page = arithjax.reproduce("biases", "tiny", tmp_path, progress=False).read_text()
    opening, section = page.partition("<figure")[0], page.partition("Of the biases.")[2]
    assert "The second holds" in opening and "The first holds" not in opening
    assert "The first holds" in section and "The second holds" not in section
    shutil.rmtree(tmp_path / "runs")
    (tmp_path / "report.html").unlink()
    command = "reproduce", "--study=biases", "--report-only", "--workdir"
    assert "at the scale tiny" in cli(capsys, *command, tmp_path, "--scale=quick")[2]
    assert cli(capsys, *command, tmp_path)[0] == 0
    assert (tmp_path / "report.html").read_text() == page
    assert not (tmp_path / "runs").exists()
    assert "Run the study once" in cli(capsys, *command, tmp_path / "none")[2]
    Biases.sections = (Section("Sizes", "", ("frist",)),)
    assert "Did you mean 'first'" in cli(capsys, *command, tmp_path)[2]
    Biases.figures = lambda self, results: results.runs
    assert "reads results.runs" in cli(capsys, *command, tmp_path)[2]


def test_an_unknown_grouping_is_an_error(ar):
    results = Results("tiny", set(), {}, {"ar": ar.config}, {"metrics": {"ar": ar.metrics}})
    with pytest.raises(arithjax.ArithjaxError, match="Did you mean 'step'"):
        results.by_seed("metrics", "ar", "loss", steps=10)


def test_a_stale_analysis_is_never_reused(ar_copy, tmp_path):
    def steps(**options):
        kept = cache.AnalysisCache(arithjax.load(ar_copy), tmp_path / "kept")
        return set(kept.table("thresholds", options).step)

    assert steps() == {20}
    assert steps(step=10) == {10}
    (tmp_path / "kept/thresholds.csv").write_text("seed,step,metric,value\n0,99,steps,1\n")
    assert steps(step=10) == {10}
    assert steps() == {20}
    arithjax.train(arithjax.preset("c2:ar,tiny", {"train.epochs": 6}), ar_copy, progress=False)
    assert steps() == {24}


def test_a_mended_test_file_renews_a_kept_table(ar, tmp_path):
    def trained_on(tested):
        files = {"train_file": tmp_path / "train.txt", "test_file": tmp_path / "test.txt"}
        for path, numbers in zip(files.values(), (range(64), tested), strict=True):
            path.write_text("".join(f"{n}+1\n" for n in numbers))
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        config = arithjax.preset("c2:ar,tiny", {"data": files})
        run = arithjax.from_params(config, ar.params(), tmp_path / "run")
        table = cache.AnalysisCache(run, tmp_path / "kept").table("accuracy", {})
        return set(table.query("metric == 'trained_on'").value)

    assert (trained_on(range(54, 74)), trained_on(range(64, 84))) == ({10}, {0})


@pytest.mark.parametrize(
    ("edited", "renewed"),
    [("analysis/svm.py", True), ("models/kernels/table.py", True), ("reporting/logs.py", False)],
)
def test_an_edit_of_the_code_renews_what_it_can_change(edited, renewed, ar, tmp_path, monkeypatch):
    cache.AnalysisCache(ar, tmp_path / "kept").table("thresholds", {})

    package = shutil.copytree(ROOT / "arithjax", tmp_path / "package")
    (package / edited).write_text("")
    monkeypatch.setattr(cache, "_CODE", cache.source_digests(package))
    table = pd.DataFrame({"seed": [0], "step": [99], "metric": ["steps"], "value": [1]})
    monkeypatch.setattr(cache, "analyze", lambda *_: table)
    kept = cache.AnalysisCache(ar, tmp_path / "kept").table("thresholds", {})
    assert set(kept.step) == {99 if renewed else 20}
