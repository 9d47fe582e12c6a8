import csv

import pandas as pd
import pytest

from arithjax.reporting import style
from arithjax.reporting.plots import share_axis
from arithjax.reporting.report import Report
from arithjax.reporting.tables import number, to_csv

HOSTILE = '=1+<script>alert("x")</script> & 5% $\\frac{a_b$ #~^'


def test_text_stays_text_in_html_latex_csv_and_figures(tmp_path):
    report = Report(HOSTILE)
    report.heading(HOSTILE)
    report.text(HOSTILE)
    report.table("table", HOSTILE, [{HOSTILE: HOSTILE, "n": -1}])
    with style.styled():
        figure, (axes,) = style.panels()
        axes.set_title(HOSTILE)
    report.figure("figure", HOSTILE, figure)

    page = report.write(tmp_path).read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 10
    latex = (tmp_path / "report/tables/table.tex").read_text()
    assert (
        latex.count(r"\& 5\% \$\textbackslash{}frac\{a\_b\$ \#\textasciitilde{}\textasciicircum{}")
        == 3
    )
    with (tmp_path / "report/tables/table.csv").open() as file:
        assert list(csv.reader(file)) == [[f"'{HOSTILE}", "n"], [f"'{HOSTILE}", "-1"]]
    assert (tmp_path / "report/figures/figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("values", [(-0.4, 1.3), (0.97, 1.1), (0.998, 1), (1, 1)])
def test_an_axis_of_shares_shows_1_and_no_tick_beyond(values):
    _, (axes,) = style.panels()
    axes.plot(values)
    share_axis(axes, "exact match")
    low, high = axes.get_ylim()
    ticks = [round(tick, 9) for tick in axes.get_yticks() if low <= tick <= high]
    assert min(ticks) >= 0
    assert max(ticks) <= 1 < high


def test_numbers():
    assert [number(x) for x in (0.41249, 66_000, 342.94, 2e-4, -1e-12)] == [
        "0.412",
        "66,000",
        "342.9",
        "2.0e\N{MINUS SIGN}04",
        "0.000",
    ]
    assert to_csv(pd.DataFrame({"value": [-0.5, 123_456_789.0]})) == "value\n-0.5\n123456789\n"
