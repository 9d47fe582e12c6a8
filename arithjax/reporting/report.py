"""One self-contained HTML page, with its figures and tables also saved as files."""

import base64
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from arithjax.config.naming import slug
from arithjax.reporting import tables
from arithjax.storage.files import write_file
from arithjax.toolkit import style


class ClaimRow(NamedTuple):
    """`marks` has those of mean, low, high, threshold and published that are known."""

    statement: str
    detail: str
    verdict: str
    above: bool
    marks: dict[str, float]

    @property
    def places(self) -> dict[str, float]:
        """Each mark's place across the row, in percent."""
        low, high = min(self.marks.values()), max(self.marks.values())
        return {
            k: round(8 + 84 * (x - low) / (high - low), 1) if high > low else 50
            for k, x in self.marks.items()
        }


@dataclass
class Report:
    """Collects blocks in order. The files go to report/ beside the page.

    Attributes:
      findings: stand beside the first block, if that is a figure.
      terms: explanations, each shown where its word first occurs.
    """

    title: str
    subtitle: str = ""
    findings: Sequence[str] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    blocks: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, str | bytes] = field(default_factory=dict)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def bullets(self, items: Sequence[str]) -> None:
        self.blocks.append({"kind": "bullets", "text": " ".join(items), "lines": items})

    def claims(self, caption: str, rows: Sequence[ClaimRow]) -> None:
        self.blocks.append({"kind": "claims", "text": caption, "rows": rows})

    def table(
        self, name: str, caption: str, rows: list[dict[str, Any]], *, folded: bool = False
    ) -> None:
        table = pd.DataFrame(rows, dtype=object)
        # In pandas 2, `fillna` would change the columns' dtypes, and warn.
        table[table.isna()] = ""
        self.blocks.append({"kind": "table", "text": caption, "table": table, "folded": folded})
        self.files[f"tables/{name}.csv"] = tables.to_csv(table)
        self.files[f"tables/{name}.tex"] = tables.to_latex(table, caption)

    def figure(self, name: str, caption: str, figure: Figure) -> None:
        name = slug(name)
        png = style.render(figure, "png")
        width = round(100 * figure.get_figwidth())
        image = base64.b64encode(png).decode()
        self.blocks.append({"kind": "figure", "text": caption, "image": image, "width": width})
        self.files[f"figures/{name}.png"] = png
        self.files[f"figures/{name}.pdf"] = style.render(figure, "pdf")

    def summary(self) -> str:
        """The first screen's words, for a terminal."""
        terms = self._explainer()(self.title, *self.findings)
        parts = (
            [self.title, self.subtitle],
            [f"- {x}" for x in self.findings],
            map(": ".join, terms),
        )
        wrapped = (
            "\n".join(textwrap.fill(x, 100, subsequent_indent="  ") for x in part) for part in parts
        )
        return "".join(f"\n{part}\n" for part in wrapped if part)

    def _explainer(self) -> Callable[..., list[tuple[str, str]]]:
        """A function of texts that gives the terms which they are the first to use."""
        left = dict(self.terms)

        def explain(*texts: object) -> list[tuple[str, str]]:
            text = " ".join(map(str, texts))
            used = [term for term in left if re.search(rf"(?i)\b{re.escape(term)}\b", text)]
            return [(term, left.pop(term)) for term in used]

        return explain

    def write(self, folder: Path) -> Path:
        for name, content in self.files.items():
            write_file(folder / "report" / name, content)
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True
        )
        page = templates.get_template("report.html.jinja").render(
            report=self, explain=self._explainer()
        )
        write_file(folder / "report.html", page)
        return folder / "report.html"
