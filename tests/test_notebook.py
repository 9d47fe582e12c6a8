import nbclient
import nbformat
import pytest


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
