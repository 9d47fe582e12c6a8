"""No command replaces its input, or a result that was computed from something else."""

import json

from helpers import cli, contents

import arithjax


def test_an_analysis_sets_the_last_table_aside_with_its_options(ar_copy, capsys):
    def analyze(*flags):
        assert cli(capsys, "analyze", "thresholds", "--workdir", ar_copy, *flags)[0] == 0
        return (ar_copy / "analysis/thresholds.csv").read_bytes()

    first = analyze("--step=10")
    assert analyze() == analyze() != first
    (earlier,) = (ar_copy / "analysis/earlier").iterdir()
    assert (earlier / "thresholds.csv").read_bytes() == first
    records = (
        json.loads((x / "thresholds.json").read_text()) for x in (earlier, earlier.parents[1])
    )
    assert ["10" in str(record["options"]) for record in records] == [True, False]


def test_an_input_and_a_strangers_file_are_never_replaced(ar, capsys, tmp_path):
    path, command = tmp_path / "accuracy.csv", ("analyze", "accuracy", "--workdir", ar.path)
    path.write_text("a,b\n1,2\n")
    before = contents(tmp_path)
    for flags, cause in (["--problems", path], "an input"), ([], "not one of arithjax's results"):
        status, _, error = cli(capsys, *command, "--output", tmp_path, *flags)
        assert (status, cause in error, contents(tmp_path)) == (2, True, before)


def test_a_sweep_keeps_the_last_sweeps_table(tmp_path):
    for decay in 0.1, 0.2:
        arithjax.sweep("c2:ar,tiny", {"optimizer.weight_decay": [decay]}, tmp_path, progress=False)
    tables = map(
        arithjax.read_table, (tmp_path / "earlier/sweep-1/sweep.csv", tmp_path / "sweep.csv")
    )
    assert [set(table["optimizer.weight_decay"]) for table in tables] == [{0.1}, {0.2}]
