"""Aperio ImageScope's XML. A layer is a class, and its negative regions are holes."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from napari_wsitx.classes import Color
from napari_wsitx.labels.annotation import Annotation, geometries, polygonal
from napari_wsitx.labels.exchange import xml_files
from napari_wsitx.labels.exchange.arrivals import Arrivals, Outline, dots, ellipse, line
from napari_wsitx.labels.exchange.document import Document, Format, Source
from napari_wsitx.labels.exchange.xml_files import Element, Part
from napari_wsitx.labels.properties import class_color, details_with, metadata_in, properties_of
from napari_wsitx.xml_text import escaped

_log = logging.getLogger(__name__)
_ROOT = "Annotations"
_NO_CLASS = "Unclassified"
_FREEHAND, _RECTANGLE, _ELLIPSE, _RULER, _MARKER = "01245"
_XS, _YS = (xml_files.finder(f"Vertices/Vertex/@{name}") for name in "XY")
_MEASURES = ("Length", "Area", "LengthMicrons", "AreaMicrons")


class _Region(NamedTuple):
    geometry: Geometry | Outline
    is_negative: bool
    uid: str | None
    is_classified: bool
    text: str
    details: dict[str, Any]


def read(source: Source) -> list[Annotation]:
    arrivals, regions, stated_mpp = Arrivals(source), list[_Region](), 0.0
    parts: list[Part] = []

    def take_region(element: Element) -> None:
        if len(regions) % 1000 == 0:
            source.progress(f"Reading {source.path.name}", 0, 0)
        regions.append(_region(element, arrivals))

    def take_layer(layer: Element) -> None:
        nonlocal stated_mpp
        stated_mpp = float(layer.getparent().get("MicronsPerPixel", "").replace(",", ".") or 0)
        packed = int(layer.get("LineColor") or -1)
        color = None if packed < 0 else (packed & 255, packed >> 8 & 255, packed >> 16 & 255)
        title = _title(layer)
        for region in _with_holes(regions, arrivals):
            name = title or region.text or f"Layer {layer.get('Id', 1)}"
            name = (
                "" if region.is_negative or not region.is_classified or (name == _NO_CLASS and not region.uid) else name
            )
            own_color = color if title or not region.text else None  # classes that share a layer would all get its own
            details = details_with(name, color, {"name": region.text}, region.details)
            parts.append(Part(region.geometry, name, own_color, details, region.uid))
        regions.clear()

    xml_files.read_elements(source.path, _ROOT, "Region", arrivals, {"Region": take_region, "Annotation": take_layer})
    xml_files.add_objects(parts, arrivals)
    if stated_mpp and (mpp := source.frame and source.frame.mpp) and not math.isclose(stated_mpp, mpp, rel_tol=0.2):
        _log.warning(f"{source.path} is for {stated_mpp:g} um per pixel, not {mpp:g}. Is the file for another slide?")
    return arrivals.finish()


def write(path: Path, document: Document) -> None:
    mpp = document.frame.mpp if document.frame else None
    written = 0
    with path.open("w", encoding="utf-8") as stream:
        stream.write(xml_files.PROLOGUE + (f'<{_ROOT} MicronsPerPixel="{mpp!r}">\n' if mpp else f"<{_ROOT}>\n"))
        for number, layer in enumerate(_layers(document.annotations), 1):
            stream.write(
                _layer_start(
                    number,
                    layer[0].name or _NO_CLASS,
                    class_color(layer[0], properties_of(layer[0]).get("classification")),
                )
            )
            ids = itertools.count(1)
            for each in layer:
                if (written := written + 1) % 1000 == 0:
                    document.progress("Writing ImageScope XML", written, len(document.annotations))
                for index, (shape, is_hole) in enumerate(_outlines(each.geometry)):
                    stream.write(_region_text(next(ids), each, shape, is_hole, index == 0, mpp))
            stream.write("\t\t</Regions>\n\t\t<Plots/>\n\t</Annotation>\n")
        stream.write(f"</{_ROOT}>\n")


def _region(element: Element, arrivals: Arrivals) -> _Region:
    geometry = _shape(xml_files.numbers(_XS(element), _YS(element)), element, arrivals)
    details = xml_files.carried_details(element)
    if element.get("Object") is None:
        measures = {key: float(value.replace(",", ".")) for key in _MEASURES if (value := element.get(key))}
        notes = {
            each.get("Name", ""): each.get("Value")
            for each in element.iterfind("Attributes/Attribute")
            if each.get("Value")
        }
        details = details_with(
            None,
            None,
            {
                "measurements": {k: v for k, v in measures.items() if math.isfinite(v)},
                "metadata": {"Id": element.get("Id", ""), **notes},
            },
        )
    text = element.get("Text", "").strip()
    return _Region(
        geometry,
        element.get("NegativeROA") == "1",
        element.get("Object"),
        xml_files.may_have_class(element),
        "" if text == "null" else text,
        details,
    )


def _title(layer: Element) -> str:
    """An unnamed layer may have been given an attribute to name it."""
    attributes = layer.iterfind("Attributes/Attribute")
    names = (each.get("Value") or each.get("Name", "").replace("Description", "") for each in attributes)
    return next(filter(None, map(str.strip, (layer.get("Name", ""), *names))), "")


def _shape(points: np.ndarray, element: Element, arrivals: Arrivals) -> Geometry | Outline:
    """Other programs write this format with Type numbers of their own, and say the shape in words."""
    shape = element.get("GeoShape", "").lower()
    kind = None if shape else element.get("Type")
    if shape == "points" or kind == _MARKER:
        return dots(arrivals.points(points))
    if len(points) > 1 and (shape == "ellipse" or (kind == _ELLIPSE and len(points) == 2)):
        return ellipse(arrivals.points(points))
    if len(points) == 2 and (shape == "rectangle" or kind == _RECTANGLE):
        return points[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
    return line(arrivals.points(points)) if len(points) < 3 or shape == "polyline" else points


def _with_holes(regions: Sequence[_Region], arrivals: Arrivals) -> Iterator[_Region]:
    """An island inside a hole stays. A negative region that cuts nothing is kept, with no class, and hides nothing."""
    if not any(each.is_negative for each in regions):
        yield from regions
        return
    negatives = [each._replace(geometry=arrivals.built(each.geometry)) for each in regions if each.is_negative]
    holes = np.fromiter((each.geometry for each in negatives), object)
    tree, used = shapely.STRtree(holes), set[int]()
    for region in regions:
        if region.is_negative:
            continue
        shape = arrivals.built(region.geometry)
        reaching = tree.query(shape, predicate="intersects") if shape.area else ()
        if cutting := [index for index in reaching if holes[index].area and not holes[index].covers(shape)]:
            used.update(cutting)
            rings = [holes[index].exterior for index in sorted(cutting) if holes[index].geom_type == "Polygon"]
            exact = shapely.Polygon(shape.exterior, rings) if shape.geom_type == "Polygon" else None
            keeps_vertices = exact and len(rings) == len(cutting) and exact.is_valid
            shape = exact if keeps_vertices else polygonal(shape - shapely.union_all(holes[cutting]))
        yield region._replace(geometry=shape)
    yield from (each for index, each in enumerate(negatives) if index not in used)


def _layers(annotations: Sequence[Annotation]) -> Iterator[list[Annotation]]:
    """One for each class. An area whose holes would cut into another of its class gets one of its own."""
    by_class: dict[str | None, list[Annotation]] = {}
    for each in annotations:
        by_class.setdefault(each.name, []).append(each)
    for own in by_class.values():
        parts, owners = shapely.get_parts(geometries(own), return_index=True)
        holed = np.flatnonzero(shapely.get_num_interior_rings(parts))
        tree, apart = shapely.STRtree(parts), set[int]()
        for index in holed:
            reached = tree.query(shapely.polygons(shapely.get_rings(parts[index])[1:]), predicate="intersects")[1]
            if (reached != index).any():
                apart.add(int(owners[index]))
        if together := [each for number, each in enumerate(own) if number not in apart]:
            yield together
        for number in sorted(apart):
            yield from ([replace(own[number], geometry=part)] for part in parts[owners == number])


def _outlines(geometry: Geometry) -> Iterator[tuple[Geometry, bool]]:
    if shapely.get_dimensions(geometry) == 0:
        yield geometry, False
        return
    for part in shapely.get_parts(geometry):
        if part.geom_type == "Polygon":
            yield from ((shapely.polygons(ring), number > 0) for number, ring in enumerate(shapely.get_rings(part)))
        else:
            yield part, False


def _layer_start(number: int, name: str, color: Color) -> str:
    return (
        f'\t<Annotation Id="{number}" Name="{escaped(name)}" ReadOnly="0" NameReadOnly="0" LineColorReadOnly="0" '
        f'Incremental="0" Type="4" LineColor="{color[0] | color[1] << 8 | color[2] << 16}" Visible="1" Selected="0" '
        'MarkupImagePath="" MacroName="">\n\t\t<Attributes/>\n\t\t<Regions>\n\t\t\t<RegionAttributeHeaders/>\n'
    )


def _region_text(
    number: int, annotation: Annotation, shape: Geometry, is_hole: bool, is_first: bool, mpp: float | None
) -> str:
    points, kind, words = shapely.get_coordinates(shape), _FREEHAND, ""
    if (dimensions := shapely.get_dimensions(shape)) == 0:
        kind = _MARKER
    elif dimensions == 1:
        kind, words = (_RULER, "") if len(points) == 2 else (_FREEHAND, ' GeoShape="Polyline"')
    elif xml_files.is_upright_box(points[:-1]):
        kind, points = _RECTANGLE, points[:-1]
    properties = properties_of(annotation)
    scale, shown_id = mpp or 0, metadata_in(properties).get("Id") if is_first else None
    vertices = "".join(f'\t\t\t\t\t<Vertex X="{x!r}" Y="{y!r}" Z="0"/>\n' for x, y in points.tolist())
    return (
        f'\t\t\t<Region Id="{number}" Type="{kind}"{words} Zoom="1" Selected="0" ImageLocation="" ImageFocus="-1" '
        f'Length="{shape.length:.1f}" Area="{shape.area:.1f}" LengthMicrons="{shape.length * scale:.1f}" '
        f'AreaMicrons="{shape.area * scale**2:.1f}" Text="{escaped(properties.get("name", ""))}" '
        f'NegativeROA="{is_hole:d}" InputRegionId="0" Analyze="1" DisplayId="{escaped(shown_id or number)}"'
        f"{xml_files.carried(annotation, is_first)}>\n"
        f"\t\t\t\t<Attributes/>\n\t\t\t\t<Vertices>\n{vertices}\t\t\t\t</Vertices>\n\t\t\t</Region>\n"
    )


FORMAT = Format("imagescope", "ImageScope XML", (".xml",), read, write, xml_root=_ROOT)
