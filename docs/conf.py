"""The manual as a site. Its source is the whole checkout, so that links work as they do there."""

from sphinx.application import Sphinx

import arithjax

project, release = "arithjax", arithjax.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/*/*.md", "docs/*/*.rst", "docs/*/*.ipynb"]
exclude_patterns = [".*", "runs", "site"]

html_theme, html_title = "furo", project
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3
# Quotes and double dashes in docstrings are there to be typed.
smartquotes = False
# The notebooks are saved with their outputs, and the tests run them.
nb_execution_mode = "off"
nb_output_stderr = "remove"

default_role = "code"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
# A component's settings are its attributes, which its docstring lists.
autodoc_class_signature = "separated"
autodoc_default_options = {"members": True, "exclude-members": "__init__, __new__"}
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

CONTENTS = {
    "Start": "docs/tutorial docs/notebooks/first_finding docs/notebooks/own_experiment",
    "Train": "docs/configuration docs/problems docs/decoding docs/devices docs/run-format",
    "Analyse": "docs/analyses docs/circuits docs/dynamics docs/comparing docs/laws",
    "Bring your own": "docs/tasks docs/mixtures docs/models docs/extending docs/toolkit",
    "Studies": "docs/papers docs/results docs/results/*",
    "Reference": "docs/api/* docs/performance docs/architecture CONTRIBUTING CHANGELOG",
}


def _add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """The README stays plain Markdown, for those who read it in the checkout."""
    if page == root_doc:
        for caption, pages in CONTENTS.items():
            lines = "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages.split()
            source[0] += "\n".join(["", *lines, "```", ""])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_contents)
