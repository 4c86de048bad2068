"""Hamamatsu NDP.view's annotations, in nanometres from the centre of the glass."""

import re

import numpy as np
from shapely import Geometry

from napari_wsitx.classes import parse_color
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame
from napari_wsitx.labels.annotation import Annotation
from napari_wsitx.labels.exchange import xml_files
from napari_wsitx.labels.exchange.arrivals import Arrivals, dots, ellipse, line
from napari_wsitx.labels.exchange.document import Format, Source
from napari_wsitx.labels.exchange.xml_files import Element
from napari_wsitx.labels.properties import details_with

_ROOT = "annotations"
_NUMBERING = re.compile(r"[\W\d_]*(\d[a-zA-Z]?)?|[a-zA-Z]\d+")  # titles such as 12, 3a or A1 name no class


def read(source: Source) -> list[Annotation]:
    if (frame := source.frame) is None or frame.stage is None:
        raise WsitxError(
            f"{source.path} gives places on the glass, which only its Hamamatsu slide can turn into pixels. "
            "Open the .ndpi file, or give it with --slide."
        )
    arrivals = Arrivals(source)

    def take(state: Element) -> None:
        if (element := state.find("annotation")) is None:  # a saved view
            return
        title, color = (state.findtext("title") or "").strip(), parse_color(element.get("color"))
        name = None if _NUMBERING.fullmatch(title) else title
        notes = {"id": state.get("id"), "details": (state.findtext("details") or "").strip()}
        properties = {
            "name": title,
            "color": not name and color and list(color),
            "metadata": {key: value for key, value in notes.items() if value},
        }
        arrivals.add(_geometry(element, frame, arrivals), name, color, details_with(name, color, properties))

    xml_files.read_elements(source.path, _ROOT, "annotation", arrivals, {"ndpviewstate": take}, tags_a_vertex=6)
    return arrivals.finish()


def _geometry(element: Element, frame: Frame, arrivals: Arrivals) -> Geometry | None:
    def nanometres(owners: list[Element], *names: str) -> np.ndarray:
        return xml_files.numbers(*([each.findtext(name, "") for each in owners] for name in names))

    def pixels(places: np.ndarray) -> np.ndarray:
        assert frame.stage
        return arrivals.points(
            (places / 1000 - frame.stage[:2]) / frame.stage[2:] + (frame.width / 2, frame.height / 2)
        )

    if vertices := element.findall("pointlist/point"):
        points = pixels(nanometres(vertices, "x", "y"))
        return line(points) if (element.findtext("closed") or "").strip() == "0" else arrivals.area(points)
    if element.find("radius") is not None:
        [(x, y, radius)] = nanometres([element], "x", "y", "radius")
        return arrivals.area(ellipse(pixels(np.array([[x - radius, y - radius], [x + radius, y + radius]]))))
    if element.find("x1") is not None:
        return line(pixels(nanometres([element], "x1", "y1", "x2", "y2").reshape(2, 2)))
    return dots(pixels(nanometres([element], "x", "y"))) if element.find("x") is not None else None


FORMAT = Format("ndpa", "NDP.view annotations", (".ndpa",), read, xml_root=_ROOT)
