"""One annotated object, and the geometry that edits need."""

import hashlib
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import orjson
import shapely
from shapely import Geometry

from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import WsitxError

DRAWN = "drawn"
IMPORTED = "imported"
FROM_MODEL = "model:"  # followed by the model's id

PRECISION = 0.01
"""QuPath rounds to this many pixels, and refuses a polygon that is invalid afterwards."""


@dataclass(frozen=True, slots=True)
class Annotation:
    geometry: Geometry
    tissue_class: TissueClass | None
    origin: str = DRAWN
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))
    details_json: str = "{}"
    """What its file said besides: name, measurements and so on, as members of a GeoJSON feature."""
    depth: float = 0
    """Where objects overlap, the least deep shows. It is the area on import, so a cut never reorders them."""
    imported_as: str | None = None
    """Its `digest` on import."""
    row: int | None = None
    whole: int | None = None
    """For a shard of an intricate object, the row that holds all of it."""
    tolerance: float = 0
    """How far its file's format may have moved the outline, in pixels. It is not stored."""

    @property
    def details(self) -> dict[str, Any]:
        return orjson.loads(self.details_json)

    @property
    def name(self) -> str | None:
        """Its class's name."""
        return self.tissue_class.name if self.tissue_class else None

    @property
    def is_label(self) -> bool:
        """Whether it gives a class to an area, as points, lines and unclassified objects do not."""
        return self.tissue_class is not None and isinstance(self.geometry, shapely.Polygon | shapely.MultiPolygon)

    @property
    def digest(self) -> str:
        """The same for two objects of one class and outline."""
        return digests([self])[0]


def digests(annotations: Sequence[Annotation]) -> list[str]:
    return digests_of(geometries(annotations), [each.name for each in annotations])


def digests_of(shapes: np.ndarray, names: Sequence[str | None]) -> list[str]:
    outlines = shapely.normalize(shapes)
    points = shapely.get_coordinates(outlines).round(4) + 0.0
    ends = np.cumsum(shapely.get_num_coordinates(outlines)).tolist()
    return [
        hashlib.sha256(repr(name).encode() + points[start:end].tobytes()).hexdigest()[:32]
        for name, start, end in zip(names, [0, *ends], ends, strict=False)
    ]


def geometries(annotations: Iterable[Annotation]) -> np.ndarray:
    """For shapely's functions on arrays."""
    return np.fromiter((each.geometry for each in annotations), object)


def polygonal(geometry: Geometry) -> Geometry:
    """The valid area of any geometry, without the stray lines and points that overlays and repairs leave."""
    if not geometry.is_valid:
        geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
    if geometry.geom_type in ("Polygon", "MultiPolygon"):
        return geometry
    parts = [polygonal(part) for part in shapely.get_parts(geometry) if part.area > 0]
    return shapely.union_all(parts) if parts else shapely.Polygon()


def checked_area(geometry: Geometry) -> Geometry:
    """The valid area of what a user has passed."""
    if not isinstance(geometry, Geometry) or not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise WsitxError("Give a shapely geometry with finite coordinates, in level-0 pixels.")
    if not geometry.is_empty and shapely.get_dimensions(geometry) < 2:
        raise WsitxError(f"A {geometry.geom_type} has no area. Give it a width with .buffer(radius).")
    return polygonal(shapely.force_2d(geometry))


def union(annotations: Iterable[Annotation]) -> Geometry:
    return polygonal(shapely.union_all(geometries(annotations)))


def joined(annotations: Iterable[Annotation]) -> list[Annotation]:
    """Objects as users see them: touching strokes of one class and origin become one.

    The store keeps strokes apart, so that an edit costs the same however much was painted before.
    """
    objects: list[Annotation] = []
    strokes: dict[tuple[TissueClass | None, str], list[Annotation]] = {}
    for each in annotations:
        if each.origin == IMPORTED:
            objects.append(each)
        else:
            strokes.setdefault((each.tissue_class, each.origin), []).append(each)
    for group in strokes.values():
        # Without the second call, the parts would round whatever is later cut from them.
        rounded = shapely.set_precision(shapely.set_precision(union(group), PRECISION), 0)
        for part in shapely.get_parts(polygonal(rounded)):
            if not part.is_empty:
                whole = replace(group[0], geometry=part, row=None)
                objects.append(replace(whole, uid=str(uuid.UUID(whole.digest, version=4))))
    return objects
