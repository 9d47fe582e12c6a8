import csv
import io

import hypothesis
import pandas as pd
import pytest
from hypothesis import strategies as st

import arithjax
from arithjax import ArithjaxError
from arithjax.reporting.saved import to_csv

TRAPS = ["-", "01", "1e3", "'a", "=1+2", "true", "nan", " a", "a,b", "a\rb", "1,5", "@x", "seed"]
TEXT = st.sampled_from(TRAPS) | st.text(st.characters(exclude_categories=["Cs"], min_codepoint=1))


@hypothesis.given(st.lists(st.tuples(TEXT, st.floats(allow_nan=False)), min_size=1))
@hypothesis.example([(text, 0.1) for text in TRAPS])
def test_a_table_comes_back_equal_and_holds_no_formula(tmp_path_factory, rows):
    table = pd.DataFrame(rows, columns=["feature", "value"]).assign(seed=0, step=1, metric="m")
    path, text = tmp_path_factory.getbasetemp() / "table.csv", to_csv(table)
    path.write_bytes(text.encode())
    found = arithjax.read_table(path)
    assert list(zip(found.feature, found.value, strict=True)) == rows
    cells = [row[0] for row in csv.reader(io.StringIO(text, newline=""))]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed,step,metric\n0,1,m\n", "needs a header"),
        ("seed,step,metric,value\n0,1,m,high\n", "line 2: under value"),
        ("seed,step,metric,value\n0,1,m,0,5\n", "5 cells, and 4 columns"),
        ("seed;step;metric;value\n0;1;m;1.5\n1;1;m;1,500\n", "has a comma"),
    ],
)
def test_what_is_ambiguous_is_refused_by_its_cause(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ArithjaxError, match=cause):
        arithjax.read_table(tmp_path / "table.csv")
