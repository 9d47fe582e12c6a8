"""Figures without their run, and in axes of the user's."""

import numpy as np
import pytest
from helpers import cli
from matplotlib.figure import Figure

import arithjax
from arithjax.toolkit import select


def test_a_saved_table_is_drawn_without_its_run(ar, capsys, tmp_path):
    cli(capsys, "analyze", "accuracy", "--workdir", ar.path, "--output", tmp_path)
    table = arithjax.analyze(ar, "accuracy")
    figure = arithjax.plot_analysis(tmp_path / "accuracy.csv", "accuracy")
    means = select(table, "exact_match").groupby("n_carry").value.mean()
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), means)
    assert cli(capsys, "plot", "--table", tmp_path / "accuracy.csv")[0] == 0
    assert (tmp_path / "accuracy-plot.png").read_bytes().startswith(b"\x89PNG")
    status, _, error = cli(
        capsys, "plot", "--table", tmp_path / "accuracy.csv", "--analysis=probes"
    )
    assert (status, "is not a table of probes" in error) == (2, True)


def test_figures_of_one_panel_take_the_users_axes(ar):
    figure = Figure()
    first, second, third = figure.subplots(1, 3)
    drawn = [
        arithjax.plot_analysis(ar, "accuracy", ax=first),
        arithjax.plot_trace(ar, "15+27", ax=second),
        arithjax.plot_comparison({"a": ar, "b": ar}, "metrics", metric="loss", ax=third),
    ]
    assert drawn == [figure] * 3
    assert first.lines and second.images and third.lines
    assert not figure.legends and not figure.get_suptitle()
    with pytest.raises(arithjax.ArithjaxError, match="this one has 2"):
        arithjax.plot_analysis(ar, "thresholds", ax=first)
