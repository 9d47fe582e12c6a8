import csv

import pandas as pd
import pytest
from matplotlib.figure import Figure

from arithjax.reporting import saved
from arithjax.reporting.report import ClaimRow, Report
from arithjax.studies import above
from arithjax.toolkit import style
from arithjax.toolkit.analyzing import named
from arithjax.toolkit.plots import share_axis
from arithjax.toolkit.statistics import declared, estimate, summarize
from arithjax.toolkit.tables import interval, number

HOSTILE = '=1+<script>alert("x")</script> & 5% $\\frac{a_b$ #~^'


def test_text_stays_text_in_html_latex_csv_and_figures(tmp_path):
    report = Report(HOSTILE, HOSTILE, [HOSTILE], {"alert": HOSTILE})
    report.bullets([HOSTILE])
    report.claims(HOSTILE, [ClaimRow(HOSTILE, HOSTILE, "supported", True, {"threshold": 0})])
    report.heading(HOSTILE)
    report.text(HOSTILE)
    report.table("table", HOSTILE, [{HOSTILE: HOSTILE, "n": -1}])
    with style.styled():
        figure, (axes,) = style.new_figure()
        axes.set_title(HOSTILE)
    report.figure("figure", HOSTILE, figure)

    page = report.write(tmp_path).read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 17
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
    _, (axes,) = style.new_figure()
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
    assert (
        saved.to_csv(pd.DataFrame({"value": [-0.5, 123_456_789.0]})) == "value\n-0.5\n123456789\n"
    )


def test_a_term_is_explained_once_where_it_first_occurs(tmp_path):
    report = Report("Title", terms={"C2": "a set.", "PC1": "unused."})
    for text in "None here: C22.", "First C2.", "Second C2.":
        report.text(text)
    before, after = report.write(tmp_path).read_text().split("<dfn>C2</dfn>")
    assert ("First" in before, "Second" in after, "PC1" in before + after) == (True, True, False)


def test_no_interval_is_impossible_and_a_constant_has_none():
    def ends(analysis, metric, values):
        table = pd.DataFrame({"seed": [0, 1], "step": 1, "metric": metric, "value": values})
        return summarize(declared(table, named(analysis)))[["low", "high"]].iloc[0].tolist()

    assert ends("accuracy", "exact_match", [0.9, 1]) == pytest.approx([0.315, 1], abs=1e-3)
    assert ends("failures", "failures_by_exposure", [0, 100])[0] == 0
    assert ends("representation", "participation_ratio", [1.1, 3])[0] == 1
    assert ends("a user's", "squared_error", [0.5, 0.9]) == pytest.approx([-1.841, 3.241], abs=1e-3)
    assert interval(estimate([5000] * 3), spread=True) == "5,000"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 1.1, 1, 1], "Decay helps. Gain: 1.025"),
        ([-1, -1.1, -1, -1], 'These runs contradict "Decay helps".'),
        ([1, -1, 1, 0], 'These runs do not settle "Decay helps".'),
    ],
)
def test_a_finding_is_true_for_any_outcome(values, words):
    assert above("Decay helps", "gain", values).sentence.startswith(words)


def test_a_figure_that_the_user_saves_has_no_type_3_font(tmp_path):
    with style.styled():
        figure, (axes,) = style.new_figure()
        axes.set_title("exact match")
    figure.savefig(tmp_path / "mine.pdf")
    assert b"/Type3" not in (content := (tmp_path / "mine.pdf").read_bytes())
    assert b"/FontFile2" in content


@pytest.mark.parametrize("scale", ["log", "symlog"])
@pytest.mark.parametrize("drawn_by", ["user", "study"])
def test_a_log_axis_is_labelled_with_numbers_and_not_their_tex(scale, drawn_by, tmp_path):
    with style.styled():
        axes = style.new_figure()[1][0] if drawn_by == "user" else Figure().subplots()
        axes.plot([2, 3], [1, 1000])
        axes.set(xscale="log", yscale=scale)
    if drawn_by == "user":
        axes.figure.savefig(tmp_path / "mine.png")
    else:
        Report("A study").figure("own", "", axes.figure)
    assert {"10", "100", "1000"} <= {x.get_text() for x in axes.get_yticklabels()}
    assert {"2", "3"} <= {x.get_text() for x in axes.get_xticklabels(minor=True)}


@pytest.mark.parametrize(
    ("seeds", "ending"),
    [(1, "1.000 (one seed)."), (3, "1.000 from only 3 seeds."), (4, "1.000 in all 4 seeds.")],
)
def test_a_finding_says_when_it_has_too_few_seeds_for_a_verdict(seeds, ending):
    assert above("Decay helps", "gain", [1] * seeds).sentence.endswith(f"Gain: {ending}")
