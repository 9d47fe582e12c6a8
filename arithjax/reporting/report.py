"""One self-contained HTML page, with its figures and tables also saved as files."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from arithjax.reporting import style, tables
from arithjax.storage.files import write_file


@dataclass
class Report:
    """Collects blocks in order. The files go to report/ beside the page."""

    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, str | bytes] = field(default_factory=dict)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def table(self, name: str, caption: str, rows: list[dict[str, Any]]) -> None:
        table = pd.DataFrame(rows, dtype=object).fillna("")
        self.blocks.append({"kind": "table", "text": caption, "table": table})
        self.files[f"tables/{name}.csv"] = tables.to_csv(table)
        self.files[f"tables/{name}.tex"] = tables.to_latex(table, caption)

    def figure(self, name: str, caption: str, figure: Figure) -> None:
        png = style.render(figure, "png")
        width = round(100 * figure.get_figwidth())
        image = base64.b64encode(png).decode()
        self.blocks.append({"kind": "figure", "text": caption, "image": image, "width": width})
        self.files[f"figures/{name}.png"] = png
        self.files[f"figures/{name}.pdf"] = style.render(figure, "pdf")

    def data(self, name: str, table: pd.DataFrame) -> None:
        """Per-seed values, which are saved but not shown."""
        self.files[f"data/{name}.csv"] = tables.to_csv(table)

    def write(self, folder: Path) -> Path:
        for name, content in self.files.items():
            write_file(folder / "report" / name, content)
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True
        )
        page = templates.get_template("report.html.jinja").render(
            title=self.title, blocks=self.blocks
        )
        write_file(folder / "report.html", page)
        return folder / "report.html"
