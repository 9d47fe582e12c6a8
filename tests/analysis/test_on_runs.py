import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_BRIEFLY, BRIEF, ROOT, cli, shipped

import arithjax
from arithjax import ArithjaxError
from arithjax.cli import commands
from arithjax.errors import NotEnoughData
from arithjax.objectives import Decoded
from arithjax.toolkit.analyzing import applies
from arithjax.toolkit.plots import select


@pytest.mark.parametrize(("fixture", "steps"), [("mdm", "last"), ("collatz", "10,20")])
def test_every_analysis_writes_a_tidy_csv_and_a_figure(request, capsys, tmp_path, fixture, steps):
    run = request.getfixturevalue(fixture)
    flags = "--workdir", run.path, "--output", tmp_path, "--step", steps
    status, output, _ = cli(capsys, *ALL_BRIEFLY, *flags, f"--decoders={run.decoders[0]}")
    assert output.count("ask for it by name") == 2
    assert status == 0
    assert "nan" not in output.lower()
    for name in [
        name for name, one in shipped("analysis").items() if applies(one, run) and not one.costly
    ]:
        table = pd.read_csv(tmp_path / f"{name}.csv")
        assert list(table)[:4] == ["seed", "step", "metric", "value"]
        assert np.isfinite(table.value).all()
        assert not table.drop(columns="value").duplicated().any()
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_each_analysis_has_a_script_that_runs_it(monkeypatch):
    """The laws run each analysis through the command that these call."""
    asked = []
    monkeypatch.setattr(
        commands, "analyze", lambda flags: asked.append((flags.name, flags.workdir))
    )
    for path in sorted((ROOT / "analysis").glob("*.py")):
        monkeypatch.setattr(sys, "argv", [str(path), f"--workdir={path.stem}"])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(path), run_name="__main__")
    assert asked == [(name, name) for name in sorted(shipped("analysis"))]


@pytest.mark.long
@pytest.mark.parametrize("name", ["accuracy", "sharpness", "learning_coefficient"])
def test_a_script_writes_its_analysis(name, ar, tmp_path, monkeypatch):
    options = BRIEF.get(name, {})
    flags = [f"--{option.replace('_', '-')}={x}" for option, x in options.items()]
    monkeypatch.setattr(sys, "argv", [name, f"--workdir={ar.path}", f"--output={tmp_path}", *flags])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "analysis" / f"{name}.py"), run_name="__main__")
    saved = arithjax.read_table(tmp_path / f"{name}.csv")
    table = arithjax.analyze(ar, name, **options)
    pd.testing.assert_frame_equal(saved, table, check_dtype=False, atol=1e-3)


def test_accuracy_counts_what_decoding_gives(collatz, monkeypatch):
    def right_on_evens(problems, **_):
        answer = np.broadcast_to(problems.answer, (2, *problems.answer.shape[-2:])).copy()
        for row, prompt in zip(
            answer.reshape(-1, 6),
            np.broadcast_to(problems.prompt, (*answer.shape[:2], 5)).reshape(-1, 5),
            strict=True,
        ):
            row[0] += collatz.task.format.read_prompt(prompt.tolist())[0] % 2
        return Decoded(answer, None, None)

    monkeypatch.setattr(collatz, "decode", right_on_evens)
    table = arithjax.analyze(collatz, "accuracy")
    evens = np.mean([n % 2 == 0 for (n,) in collatz.task.decode(collatz.held_out)])
    assert dict(select(table, "exact_match").groupby("branch").value.mean()) == {
        "all": evens,
        "even": 1,
        "odd": 0,
    }
    digits = [len(f"{collatz.task.answer(n):o}") for (n,) in collatz.task.decode(collatz.held_out)]
    wrong = (1 - evens) * len(digits) / sum(digits)
    assert select(table, "digit_accuracy").value.tolist() == pytest.approx([1 - wrong] * 2)


def test_failures_count_the_masked_cases_and_split_by_exposure(ar, mdm):
    table = (
        arithjax.analyze(ar, "failures", size=400).query("seed == 0").groupby("metric").value.sum()
    )
    assert table.cases == table.cases_by_exposure == 400
    kinds = table.missed_carry_failures + table.spurious_carry_failures + table.other_failures
    assert table.failures == table.failures_by_exposure == kinds
    cases = select(arithjax.analyze(mdm, "failures"), "cases").value
    np.testing.assert_allclose(cases / 5000, 4.5 / 8, atol=0.02)


def test_the_mdm_input_and_the_digit_are_settings(mdm):
    def geometry(**options):
        return arithjax.analyze(mdm, "geometry", **options).value

    assert geometry().equals(geometry(digit=2, mdm_input="masked"))
    assert not geometry().equals(geometry(mdm_input="others_visible"))
    assert not geometry().equals(geometry(digit=3))
    assert geometry().equals(geometry(slot=6))


def test_the_untrained_control_is_the_run_at_step_0(collatz):
    table = arithjax.analyze(collatz, "probes", step=(0, 20), features="mod_4,bit_3")

    def values(metric, step):
        return select(table, metric, step=step).value.tolist()

    assert values("untrained_accuracy", 20) == values("accuracy", 0) != values("accuracy", 20)


def test_erasure_removes_the_planted_direction_that_the_answer_needs(collatz, monkeypatch):
    """A stand-in model: parity lies along one axis, and odd inputs fail once that is gone."""
    odd = np.array([n % 2 for (n,) in collatz.task.decode(collatz.held_out)])
    vectors = np.zeros((2, len(odd), 16))
    vectors[..., 3] = odd

    def decode(problems, edits, **_):
        direction = edits.values[0][:, 0]
        erased = abs(direction[:, 3]) > 0.99 * np.linalg.norm(direction, axis=1)
        return Decoded(problems.answer + (erased[:, None] * odd)[..., None], None, None)

    monkeypatch.setattr(collatz, "activations", lambda _, site, *__, **___: {site: vectors})
    monkeypatch.setattr(collatz, "decode", decode)
    found = arithjax.analyze(collatz, "erasure").groupby("metric").value.mean()
    assert dict(found) == pytest.approx(
        {
            "exact_match": 1,
            "erased_exact_match": 1 - odd.mean(),
            "drop": odd.mean(),
            "random_exact_match": 1,
            "random_drop": 0,
        }
    )


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("alignment", {"digit": 1}, NotEnoughData, "carry_in takes 1 value"),
        ("alignment", {"digit": 9}, ArithjaxError, "between 1 and 8"),
        ("alignment", {"step": 3}, ArithjaxError, r"Steps: \[0, 1, 10, 20\]"),
        ("alignmnt", {}, ArithjaxError, "Did you mean 'alignment'"),
        ("accuracy", {"digit": 2}, ArithjaxError, "Unknown option"),
        ("accuracy", {"decoders": "random"}, ArithjaxError, "greedy"),
        ("probes", {"features": "cary_in"}, ArithjaxError, "Did you mean 'carry_in'"),
        ("predictability", {}, ArithjaxError, "for the collatz task"),
    ],
)
def test_refusals(ar, name, options, error, message):
    with pytest.raises(error, match=message):
        arithjax.analyze(ar, name, **options)


def test_copies_of_a_problem_do_not_straddle_the_svms_folds(collatz, monkeypatch):
    """Each problem has a random vector, and so only a copy can give its digit away."""
    sets = collatz.training_set.take((slice(None), np.arange(640) % 128))
    noise = np.random.default_rng(0).normal(size=(2, 128, 200))[:, np.arange(640) % 128]
    monkeypatch.setattr(collatz, "_fixed_sets", sets)
    monkeypatch.setattr(collatz, "activations", lambda _, site, *__, **___: {site: noise})
    table = arithjax.analyze(collatz, "svm_decoding", digit=1)
    assert select(table, "accuracy").value.max() < 0.35
