"""The area of each class, as a CSV."""

from pathlib import Path

from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.areas import area_by_class
from napari_wsitx.labels.exchange.document import Document, Format
from napari_wsitx.outputs import has_header, write_csv

_HEADER = ("slide", "class", "area_mm2", "area_px", "share")


def write(path: Path, document: Document) -> None:
    if document.frame is None:
        raise WsitxError("Areas in mm2 need the slide's resolution. Give the slide with --slide.")
    areas, mpp = area_by_class(document.annotations, document.frame), document.frame.mpp
    total = sum(areas.values()) or 1
    rows = (
        (document.title, name, mpp and float(f"{area * mpp**2 / 1e6:.9g}"), round(area, 2), round(area / total, 6))
        for name, area in sorted(areas.items())
    )
    write_csv(path, _HEADER, rows)


FORMAT = Format(
    "csv", "Areas of the classes", (".csv",), write=write, is_our_output=has_header(*_HEADER), holds_objects=False
)
