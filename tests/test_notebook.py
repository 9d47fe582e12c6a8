import nbclient
import nbformat
import pytest
from helpers import ROOT


@pytest.mark.slow
def test_a_fresh_kernel_shows_runs_and_figures_and_no_warning(tmp_path):
    cells = [
        "import arithjax\nrun = arithjax.train('c2:ar,tiny', '<b>run')\nrun",
        "arithjax.plot_trace(run, '15+27')",
        "arithjax.plot_analysis(run, 'thresholds')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(
        notebook, timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    (*streams, shown), *figures = (cell.outputs for cell in notebook.cells)
    printed, page = "".join(stream.text for stream in streams), shown.data["text/html"]
    assert "20/20" in printed
    assert "Warning" not in printed
    assert all(x in page for x in ("&lt;b&gt;run", "addition", "d_model=16", "held_out_accuracy"))
    assert all("image/png" in figure.data for (figure,) in figures)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["first_finding", "own_experiment"])
def test_the_manuals_notebook_gives_the_kinds_of_output_that_it_shows(name, tmp_path):
    def kinds():
        outputs = (cell.get("outputs", ()) for cell in notebook.cells)
        return [[x.get("name") or set(x.data) for x in of_cell] for of_cell in outputs]

    notebook = nbformat.read(ROOT / "docs/notebooks" / f"{name}.ipynb", as_version=4)
    saved = kinds()
    for cell in notebook.cells:
        cell.source = cell.source.replace("quick", "tiny")
    nbclient.NotebookClient(
        notebook, timeout=300, coalesce_streams=True, resources={"metadata": {"path": tmp_path}}
    ).execute()
    assert kinds() == saved
