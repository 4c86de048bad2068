"""What every reader does with the objects that it finds: check, repair and count them."""

import logging
import math
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
import shapely
from shapely import Geometry

from napari_wsitx import limits
from napari_wsitx.classes import Color, TissueClass, default_color
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import IMPORTED, Annotation, digests_of, polygonal
from napari_wsitx.labels.exchange.document import Source

_log = logging.getLogger(__name__)
_MOST_TANGLED = 200  # an outline's length in diagonals of its box; repair takes the square of that
_SPLIT_IT = "Split it into several files, or simplify its outlines."
_ELLIPSE_VERTICES = 96
_BATCH = 1000


Outline = np.ndarray
"""The vertices of an area with no holes, unchecked. These fill large files, and are built in batches."""


class _Waiting(NamedTuple):
    shape: Geometry | Outline
    tissue_class: TissueClass | None
    details_json: str
    uid: str | None
    tolerance: float


class Arrivals:
    def __init__(self, source: Source) -> None:
        self._path, self._progress = source.path, source.progress
        self._annotations: list[Annotation] = []
        self._waiting: list[_Waiting] = []
        self._classes: dict[str, TissueClass] = {}
        self._repaired = self._empty = self._vertices = 0

    def __len__(self) -> int:
        return len(self._annotations) + len(self._waiting) + self._empty

    def check_size(
        self,
        stream: BinaryIO,
        object_start: bytes,
        token: bytes,
        tokens_a_vertex: int,
        count_objects: Callable[[BinaryIO], int],
    ) -> None:
        """Refuse too large a file by counting, before a parser builds it in memory.

        Each object has at least one `token`, so `count_objects` runs only on a file with more of those than the limit.
        """
        size = tokens = in_object = 0
        while chunk := stream.read(2**20):
            size, count = size + len(chunk), chunk.count(token)
            tokens += count
            in_object = 0 if re.search(object_start, chunk.replace(b"\0", b"")) else in_object + count
            limits.check(size, limits.ANNOTATION_BYTES, self._path, "bytes", _SPLIT_IT)
            limits.check(tokens / tokens_a_vertex, limits.VERTICES, self._path, "vertices", _SPLIT_IT)
            limits.check(
                in_object / tokens_a_vertex, limits.OBJECT_VERTICES, self._path, "vertices an object", _SPLIT_IT
            )
        stream.seek(0)
        if tokens > limits.OBJECTS:
            self._progress(f"Counting the objects in {self._path.name}", 0, 0)
            self.check_object_count(count_objects(stream))
            stream.seek(0)

    def check_object_count(self, additional_count: int = 0) -> None:
        """Raise if the objects so far and `additional_count` more are past the limit."""
        limits.check(len(self) + additional_count, limits.OBJECTS, self._path, "objects", _SPLIT_IT)

    def points(self, coordinates: Any) -> np.ndarray:
        """(n, 2), from pairs of numbers. Any third number is dropped."""
        points = np.array(coordinates, float)
        if not points.size:
            return np.empty((0, 2))
        if points.ndim != 2 or points.shape[1] < 2 or not np.abs(points).max() <= limits.COORDINATE:
            raise ValueError(f"a vertex is not a pair of numbers within {limits.COORDINATE:,} px")
        self.count_vertices(len(points))
        return points[:, :2]

    def count_vertices(self, count: int) -> None:
        self._vertices += count
        limits.check(self._vertices, limits.VERTICES, self._path, "vertices", _SPLIT_IT)

    def area(self, shell: np.ndarray, *holes: np.ndarray) -> Geometry:
        """A valid polygon. An outline that encloses nothing is kept as a line or a point."""
        if len(shell) < 3 or (len(shell) == 3 and (shell[0] == shell[2]).all()):
            self._repaired += bool(len(shell))
            return line(shell)
        rings = [shapely.linearrings(hole) for hole in holes if len(hole) > 2]
        repaired = self.valid(shapely.polygons(shell, rings or None))
        return line(shell) if repaired.is_empty else repaired

    def valid(self, area: Geometry) -> Geometry:
        if area.is_valid:
            return area
        left, top, right, bottom = area.bounds
        if area.length > _MOST_TANGLED * math.hypot(right - left, bottom - top) and _crosses_often(area):
            raise WsitxError(
                f"The outline at x={left:.0f}, y={top:.0f} of {self._path} crosses itself too often to be repaired. "
                "Delete it."
            )
        self._repaired += 1
        return polygonal(area)

    def built(self, shape: Geometry | Outline) -> Geometry:
        return self.area(self.points(shape)) if isinstance(shape, Outline) else shape

    def add(
        self,
        shape: Geometry | Outline | None,
        name: str | None,
        color: Color | None = None,
        details: Mapping[str, Any] | None = None,
        uid: str | None = None,
        tolerance: float = 0,
    ) -> None:
        if shape is None or (not shape.size if isinstance(shape, Outline) else shape.is_empty):
            self._empty += 1
            return
        tissue_class = self._class(name.strip(), color) if name and name.strip() else None
        self._waiting.append(_Waiting(shape, tissue_class, orjson.dumps(details or {}).decode(), uid, tolerance))
        if len(self._waiting) == _BATCH:
            self._take_waiting()

    def _take_waiting(self) -> None:
        self.check_object_count()
        self._progress(f"Reading {self._path.name}", 0, 0)
        waiting, self._waiting = self._waiting, []
        shapes = self._built_together([each.shape for each in waiting])
        digests = digests_of(shapes, [each.tissue_class.name if each.tissue_class else None for each in waiting])
        self._annotations += [
            Annotation(shape, own, IMPORTED, uid or fresh, details, area, digest, tolerance=tolerance)
            for (_, own, details, uid, tolerance), shape, area, digest, fresh in zip(
                waiting, shapes, shapely.area(shapes).tolist(), digests, _new_uids(len(waiting)), strict=True
            )
        ]

    def _built_together(self, shapes: Sequence[Geometry | Outline]) -> np.ndarray:
        built = np.full(len(shapes), None)
        plain = [
            n for n, each in enumerate(shapes) if isinstance(each, Outline) and each.shape[1:] == (2,) and len(each) > 3
        ]
        if plain and np.abs(points := np.concatenate([shapes[n] for n in plain])).max() <= limits.COORDINATE:
            rings = np.arange(len(plain)).repeat([len(shapes[n]) for n in plain])
            polygons = shapely.polygons(shapely.linearrings(points, indices=rings))
            built[plain] = np.where(is_valid := shapely.is_valid(polygons), polygons, None)
            self.count_vertices(int(is_valid[rings].sum()))
        for index in np.flatnonzero(shapely.is_missing(built)).tolist():
            try:
                built[index] = self.built(shapes[index])
            except ValueError as error:
                number = len(self) + index + 1
                raise WsitxError(f"Object {number} of {self._path} is malformed ({error}). Export it again.") from error
        return built

    def finish(self) -> list[Annotation]:
        self._take_waiting()
        if self._repaired:
            _log.warning(f"Repaired {self._repaired} self-crossing or collapsed outlines of {self._path}.")
        if self._empty:
            _log.warning(f"Left out {self._empty} objects of {self._path} that have no extent.")
        return self._annotations

    def _class(self, name: str, color: Color | None) -> TissueClass:
        if name not in self._classes:
            limits.check(len(self._classes) + 1, limits.CLASSES, self._path, "classes", "Merge some.")
            limits.check(len(name), limits.NAME_LENGTH, self._path, "characters in a class name", "Shorten it.")
            self._classes[name] = TissueClass(
                0, name.encode(errors="replace").decode(), color or default_color(len(self._classes))
            )
        return self._classes[name]


def line(points: np.ndarray) -> Geometry:
    return shapely.LineString(points) if len(points) and np.ptp(points, axis=0).any() else dots(points[:1])


def dots(points: np.ndarray) -> Geometry:
    return shapely.Point(points[0]) if len(points) == 1 else shapely.MultiPoint(points)


def ellipse(corners: np.ndarray) -> np.ndarray:
    """The vertices of the upright ellipse in the box of these points."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
    low, high = corners.min(axis=0), corners.max(axis=0)
    return (low + high) / 2 + (high - low) / 2 * np.column_stack([np.cos(angles), np.sin(angles)])


def _new_uids(count: int) -> list[str]:
    """Random UUIDs. One at a time, they would take a tenth of an import."""
    digits = (secrets.token_hex(15) for _ in range(count))
    return [f"{d[:8]}-{d[8:12]}-4{d[12:15]}-8{d[15:18]}-{d[18:]}" for d in digits]


def _crosses_often(area: Geometry) -> bool:
    """Judged on a sample of edges: a long, wavy outline with a few crossings is quick to repair."""
    points = shapely.get_coordinates(area)
    every = max(len(points) // 500, 2)
    edges = shapely.linestrings(np.stack([points[:-1:every], points[1::every]], axis=1))
    crossings = shapely.STRtree(edges).query(edges, predicate="crosses").shape[1] / 2
    return crossings > 50 and crossings * every**2 > 20_000
