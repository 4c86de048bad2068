"""QuPath's GeoJSON. Its coordinates start at the corner of the scanned area, and ours at the slide's."""

import gzip
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import shapely
from shapely import Geometry

from napari_wsitx import limits
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import IMPORTED, PRECISION, Annotation, geometries, polygonal
from napari_wsitx.labels.exchange.arrivals import Arrivals, Outline, dots, line
from napari_wsitx.labels.exchange.document import Document, Format, Source
from napari_wsitx.labels.exchange.object_count import count_geojson_objects
from napari_wsitx.labels.properties import class_color, class_name, color_in, metadata_in
from napari_wsitx.outputs import GENERATOR, file_start

_ADVICE = "In QuPath, use File > Export objects as GeoJSON."
_OLD_OBJECT_TYPES = {
    "PathAnnotationObject": "annotation",
    "PathDetectionObject": "detection",
    "PathCellObject": "cell",
    "PathTileObject": "tile",
}
_AT_ONCE = 2000
_TAKEN = object()  # stands for a feature that has been read


def read(source: Source) -> list[Annotation]:
    path, reader = source.path, _Reader(source)
    try:
        with _opened(path) as stream:
            reader.arrivals.check_size(
                stream, rb'"type"|"geometry"', b",", tokens_a_vertex=2, count_objects=count_geojson_objects
            )
            # QuPath refuses a bare NaN, and writes it in quotes itself.
            reader.take_rest(json.load(stream, object_hook=reader.take_feature, parse_constant=str))
    except RecursionError as error:
        raise WsitxError(f"{path} is past the limit of {limits.NESTING} levels of nesting. {_ADVICE}") from error
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile, NotImplementedError) as error:
        raise WsitxError(f"{path} is not GeoJSON, or is cut short: {error}. {_ADVICE}") from error
    return reader.arrivals.finish()


def write(path: Path, document: Document) -> None:
    offset = np.array(document.frame.origin if document.frame else (0, 0))
    with path.open("w", encoding="utf-8") as stream:
        stream.write(f'{{"type": "FeatureCollection", "generator": "{GENERATOR}", "features": [')
        for start in range(0, len(document.annotations), _AT_ONCE):
            document.progress("Writing GeoJSON", start, len(document.annotations))
            batch = document.annotations[start : start + _AT_ONCE]
            for number, (each, shape) in enumerate(zip(batch, _as_json(geometries(batch), offset), strict=True), start):
                stream.write(f"{',' if number else ''}\n{_feature(each, shape)}")
        stream.write("\n]}\n")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    start = file_start(path)
    if not start.startswith(b"PK"):
        with gzip.open(path) if start.startswith(b"\x1f\x8b") else path.open("rb") as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.lower().endswith("json") and "__MACOSX" not in name]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise WsitxError(
                f"{path} holds {len(names)} GeoJSON files, or is locked. Unpack it, and give the slide's own."
            )
        with archive.open(names[0]) as member:
            yield member


class _Reader:
    """Takes each feature as soon as it is parsed, so that the file is never in memory as Python's lists."""

    def __init__(self, source: Source) -> None:
        self.arrivals = Arrivals(source)
        self._path = source.path
        self._origin = np.array(source.frame.origin) if source.frame and any(source.frame.origin) else None

    def take_feature(self, content: dict[str, Any]) -> object:
        if content.get("type") != "Feature" or "geometry" not in content:
            return content
        self._add(content)
        return _TAKEN

    def take_rest(self, content: Any, depth: int = 0) -> None:
        if depth > limits.NESTING:
            raise RecursionError
        match content:
            case [*items] | {"features": [*items]}:
                for item in items:
                    self.take_rest(item, depth + 1)
            case {"geometry": _}:
                self._add(content)
            case {"coordinates": _} | {"geometries": _}:
                self._add({"geometry": content})
            case _ if content is not _TAKEN:
                raise ValueError("it holds something that is neither a feature nor a geometry")

    def _add(self, feature: Mapping[str, Any]) -> None:
        number = len(self.arrivals) + 1
        try:
            details, identifier = _details(feature), feature.get("id")
            classification = details["properties"].get("classification")
            uid = None if identifier is None or identifier in _OLD_OBJECT_TYPES else ascii(str(identifier))[1:-1]
            # An export of strokes that have grown since has no UUID to be known by.
            tolerance = PRECISION * ("origin" in metadata_in(details["properties"]))
            for shape in self._shapes(feature["geometry"]) or [None]:
                self.arrivals.add(shape, class_name(classification), color_in(classification), details, uid, tolerance)
        except (
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            OverflowError,
            shapely.errors.ShapelyError,
        ) as error:
            raise WsitxError(f"Object {number} of {self._path} is malformed ({error}). {_ADVICE}") from error

    def _shapes(self, geometry: Mapping[str, Any] | None, depth: int = 0) -> list[Geometry | Outline]:
        """Several for a collection, which QuPath refuses."""
        if depth > limits.NESTING:
            raise RecursionError
        if geometry is None:
            return []
        kind = geometry["type"].lower()
        if kind == "geometrycollection":
            return [shape for member in geometry["geometries"] for shape in self._shapes(member, depth + 1)]
        if not (coordinates := geometry["coordinates"]):
            return []
        match kind:
            case "polygon" if len(coordinates) == 1 and self._origin is None:
                return [np.array(coordinates[0], float)]
            case "polygon":
                return [self.arrivals.area(*map(self._points, coordinates))]
            case "multipolygon":
                parts = shapely.get_parts(
                    [self.arrivals.area(*map(self._points, each)) for each in coordinates if each]
                )
                areas = [part for part in parts if part.area]
                return [self.arrivals.valid(shapely.MultiPolygon(areas))] if areas else list(parts)
            case "linestring":
                return [line(self._points(coordinates))]
            case "multilinestring":
                lines = [line(self._points(each)) for each in coordinates]
                return [shapely.MultiLineString(lines)] if all(each.length for each in lines) else lines
            case "point":
                return [dots(self._points([coordinates]))]
            case "multipoint":
                return [shapely.MultiPoint(self._points(coordinates))]
        raise ValueError(f"{geometry['type']!r} is no kind of geometry")

    def _points(self, coordinates: Any) -> np.ndarray:
        points = self.arrivals.points(coordinates)
        return points if self._origin is None else (points + self._origin).round(8)


def _details(feature: Mapping[str, Any]) -> dict[str, Any]:
    properties = {key: value for key, value in (feature.get("properties") or {}).items() if value is not None}
    kind = properties.pop("object_type", _OLD_OBJECT_TYPES.get(feature.get("id", ""), "annotation"))
    properties.setdefault("objectType", kind)
    if isinstance(measurements := properties.get("measurements"), list):
        properties["measurements"] = {each["name"]: each["value"] for each in measurements}
    details = {key: value for key, value in feature.items() if key not in ("type", "id", "geometry")}
    # The shape of an ellipse is marked on its geometry, and holds only while the outline is untouched.
    details |= {"properties": properties} | (
        {"isEllipse": True} if (feature["geometry"] or {}).get("isEllipse") else {}
    )
    return details


def _as_json(shapes: np.ndarray, offset: np.ndarray) -> list[str]:
    if offset.any():
        shapes = shapely.transform(shapes, lambda points: (points - offset).round(8))
    rounded = shapely.transform(shapes, lambda points: points.round(2))
    for index in np.flatnonzero(~shapely.is_valid(rounded) & (shapely.area(shapes) > 0)):
        if not (snapped := polygonal(shapely.set_precision(shapes[index], PRECISION))).is_empty:
            shapes[index] = snapped
    return shapely.to_geojson(shapes).tolist()


def _feature(annotation: Annotation, shape: str) -> str:
    details = annotation.details
    properties = {"objectType": "annotation", **details.pop("properties", {})}
    as_imported = properties.pop("classification", None)
    if annotation.tissue_class:
        properties["classification"] = {"name": annotation.name, "color": list(class_color(annotation, as_imported))}
    if annotation.origin != IMPORTED:
        properties["metadata"] = {"origin": annotation.origin}
    if details.pop("isEllipse", False) and math.isclose(annotation.geometry.area, annotation.depth):
        shape = f'{shape[:-1]},"isEllipse":true}}'
    rest = orjson.dumps({**details, "properties": properties}).decode()
    return f'{{"type": "Feature", "id": {json.dumps(annotation.uid)}, "geometry": {shape}, {rest[1:]}'


FORMAT = Format("geojson", "QuPath GeoJSON", (".geojson", ".json", ".geojson.gz", ".json.gz", ".zip"), read, write)
