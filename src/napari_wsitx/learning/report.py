"""`metrics.json`, and a `report.html` that needs no other file."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from napari_wsitx.outputs import check_replaceable, is_ours

METRICS = "metrics.json"
_REPORT = "report.html"


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figure: Figure | None = None
    table: Sequence[Sequence[object]] = ()
    """Its first row is the header."""

    @property
    def picture(self) -> str:
        assert self.figure
        stream = io.BytesIO()
        self.figure.savefig(stream, format="png", dpi=100)
        return base64.b64encode(stream.getvalue()).decode()


def check_folder(out: Path, inputs: Sequence[object]) -> None:
    check_replaceable(out, lambda target: is_ours(target / _REPORT), inputs)


def write(folder: Path, title: str, metrics: Mapping[str, Any], sections: Sequence[Section]) -> None:
    summary = Section("Scores", table=[("measure", "value"), *metrics.items()])
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters["cell"] = lambda value: value if isinstance(value, str | int) else f"{value:.3f}"
    page = environment.get_template("report.html.j2").render(title=title, sections=[summary, *sections])
    (folder / _REPORT).write_text(page, encoding="utf-8")
    (folder / METRICS).write_text(json.dumps(metrics, indent=2), encoding="utf-8")
