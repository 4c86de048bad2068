"""ASAP's XML. It has no holes and no open lines, so such objects are written in parts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from napari_wsitx.classes import GREY, Color, hex_color, parse_color
from napari_wsitx.labels.annotation import Annotation, geometries
from napari_wsitx.labels.exchange import xml_files
from napari_wsitx.labels.exchange.arrivals import Arrivals, Outline, dots, line
from napari_wsitx.labels.exchange.document import Document, Format, Source
from napari_wsitx.labels.exchange.xml_files import Element, Part
from napari_wsitx.labels.pieces import without_holes
from napari_wsitx.labels.properties import class_color, color_in, details_with, metadata_in, properties_of
from napari_wsitx.xml_text import escaped

_ROOT = "ASAP_Annotations"
_NO_GROUP = "None"
_PLACEHOLDER = re.compile(r"Annotation \d+")
_XS, _YS, _ORDERS = (xml_files.finder(f"Coordinates/Coordinate/@{name}") for name in ("X", "Y", "Order"))
_NOT_AREAS = {"dot": dots, "pointset": dots, "measurement": line}
_EXCLUSIONS = {"_2": ("_0", "_1"), "normal": ("metastases",)}  # CAMELYON paints these over those


class _Part(NamedTuple):
    shape: Geometry | Outline
    group: str
    uid: str | None
    name: str | None
    color: Color | None
    kind: str
    is_classified: bool
    details: dict[str, Any]


def read(source: Source) -> list[Annotation]:
    arrivals, parts, colors = Arrivals(source), list[_Part](), dict[str, Color | None]()

    def take_annotation(element: Element) -> None:
        if len(parts) % 1000 == 0:
            source.progress(f"Reading {source.path.name}", 0, 0)
        parts.append(_part(element, arrivals))

    def take_group(element: Element) -> None:
        colors[element.get("Name", "").strip()] = parse_color(element.get("Color"))

    xml_files.read_elements(
        source.path, _ROOT, "Annotation", arrivals, {"Annotation": take_annotation, "Group": take_group}
    )
    xml_files.add_objects((_classified(part, colors) for part in parts), arrivals)
    return arrivals.finish() if any(part.uid for part in parts) else _with_exclusions_on_top(arrivals.finish())


def write(path: Path, document: Document) -> None:
    groups: dict[str, Color] = {}
    with path.open("w", encoding="utf-8") as stream:
        stream.write(f"{xml_files.PROLOGUE}<{_ROOT}>\n\t<Annotations>\n")
        for number, each in enumerate(document.annotations):
            if number % 1000 == 0:
                document.progress("Writing ASAP XML", number, len(document.annotations))
            properties = properties_of(each)
            color, name = (
                class_color(each, properties.get("classification")),
                properties.get("name", f"Annotation {number}"),
            )
            if each.name:
                groups.setdefault(each.name, color)
            for index, (kind, points) in enumerate(_parts(each, metadata_in(properties).get("shape") == "Spline")):
                coordinates = "".join(
                    f'\t\t\t\t<Coordinate Order="{order}" X="{x!r}" Y="{y!r}" />\n'
                    for order, (x, y) in enumerate(points.tolist())
                )
                stream.write(
                    f'\t\t<Annotation Name="{escaped(name)}" Type="{kind}" '
                    f'PartOfGroup="{escaped(each.name or _NO_GROUP)}" '
                    f'Color="{hex_color(color_in(properties) or color)}"'
                    f"{xml_files.carried(each, index == 0)}>\n"
                    f"\t\t\t<Coordinates>\n{coordinates}\t\t\t</Coordinates>\n\t\t</Annotation>\n"
                )
        stream.write("\t</Annotations>\n\t<AnnotationGroups>\n")
        for group, color in groups.items():  # ASAP drops a file that uses a group without declaring it
            stream.write(
                f'\t\t<Group Name="{escaped(group)}" PartOfGroup="{_NO_GROUP}" Color="{hex_color(color)}">\n'
                "\t\t\t<Attributes />\n\t\t</Group>\n"
            )
        stream.write(f"\t</AnnotationGroups>\n</{_ROOT}>\n")


def _with_exclusions_on_top(annotations: list[Annotation]) -> list[Annotation]:
    """Smaller objects lie on top anyway, and one that lies wholly inside an exclusion was meant to show."""
    for name, others in _EXCLUSIONS.items():
        excluded = [each for each in annotations if each.name in others]
        tree = shapely.STRtree(geometries(excluded))
        for index, each in enumerate(annotations if excluded else ()):
            if each.name == name and len(hits := tree.query(each.geometry, predicate="overlaps")):
                annotations[index] = replace(
                    each, depth=min(each.depth, *(excluded[hit].depth * 0.999 for hit in hits))
                )
    return annotations


def _classified(part: _Part, colors: Mapping[str, Color | None]) -> Part:
    """Groups are declared at the end of the file."""
    name = part.group if part.is_classified and (part.group != _NO_GROUP or _NO_GROUP in colors) else None
    color = colors.get(part.group) or part.color
    is_placeholder = part.uid and _PLACEHOLDER.fullmatch(part.name or "")
    properties = {
        "name": None if is_placeholder else part.name,
        "color": part.color and part.color != (color if name else GREY) and list(part.color),
        "metadata": part.kind == "spline" and {"shape": "Spline"},
    }
    return Part(part.shape, name, color, details_with(name, color, properties, part.details), part.uid)


def _part(element: Element, arrivals: Arrivals) -> _Part:
    points, order, kind = (
        xml_files.numbers(_XS(element), _YS(element)),
        _ORDERS(element),
        element.get("Type", "").lower(),
    )
    if len(order) == len(points) and order != _counting(len(order)):
        points = points[np.argsort(xml_files.numbers(order)[:, 0], kind="stable")]
    shape = _NOT_AREAS[kind](arrivals.points(points)) if kind in _NOT_AREAS else points
    group, color = element.get("PartOfGroup", _NO_GROUP).strip(), parse_color(element.get("Color"))
    details = xml_files.carried_details(element)
    return _Part(
        shape,
        group,
        element.get("Object"),
        element.get("Name"),
        color,
        kind,
        xml_files.may_have_class(element),
        details,
    )


@lru_cache(256)
def _counting(count: int) -> list[str]:
    return list(map(str, range(count)))


def _parts(annotation: Annotation, was_spline: bool) -> Iterator[tuple[str, np.ndarray]]:
    geometry = annotation.geometry
    if (dimensions := shapely.get_dimensions(geometry)) == 0:
        yield "Dot" if geometry.geom_type == "Point" else "PointSet", shapely.get_coordinates(geometry)
    elif dimensions == 1:
        for points in map(shapely.get_coordinates, shapely.get_parts(geometry)):
            yield from (("Measurement", points[start : start + 2]) for start in range(len(points) - 1))
    else:
        is_spline = was_spline and geometry.area == annotation.depth
        for polygon in without_holes(geometry):
            points = shapely.get_coordinates(polygon)[:-1]
            yield "Spline" if is_spline else "Rectangle" if xml_files.is_upright_box(points) else "Polygon", points


FORMAT = Format("asap", "ASAP XML", (".xml",), read, write, xml_root=_ROOT)
