"""Cutting an area into simpler ones that add up to it."""

import itertools
import math

import numpy as np
import shapely
from shapely import Geometry

from napari_wsitx.labels.annotation import polygonal

SHARD_VERTICES = 400
_DEEPEST = 40
_HAIRLINE = 1e-6
_SMALLEST = 1  # pixel across


def shards(area: Geometry, depth: int = 0) -> list[Geometry]:
    """Pieces of few vertices, so that work on one place of an intricate outline does not touch all of it."""
    if shapely.get_num_coordinates(area) <= SHARD_VERTICES or depth > _DEEPEST:
        return [area]
    points = shapely.get_coordinates(area)
    extent = np.ptp(points, axis=0)
    if extent.max() < _SMALLEST:
        return [area]
    axis = int(extent.argmax())
    halves = _halves(area, axis, _clear_of(points[:, axis], points[:, axis].min() + extent[axis] / 2))
    # Long edges side by side gain a vertex at every cut, and would never become few.
    if shapely.get_num_coordinates(halves).sum() > 1.6 * len(points):
        return [area]
    return [shard for half in halves for shard in shards(half, depth + 1)]


def without_holes(area: Geometry) -> list[shapely.Polygon]:
    """For formats that have no holes: each is opened by a straight cut."""
    pieces, remaining = [], list(shapely.get_parts(area))
    while remaining:
        polygon = remaining.pop()
        if not shapely.get_num_interior_rings(polygon):
            pieces.append(polygon)
            continue
        shell, *holes = shapely.get_rings(polygon)
        boxes = shapely.bounds(holes)
        if (is_hairline := (boxes[:, 2:] - boxes[:, :2]).min(axis=1) < _HAIRLINE).any():  # no cut fits inside
            remaining.append(shapely.Polygon(shell, list(itertools.compress(holes, ~is_hairline))))
            continue
        middles = (boxes[:, :2] + boxes[:, 2:]) / 2
        axis = int(np.ptp(middles, axis=0).argmax())
        at = np.sort(middles[:, axis])[len(middles) // 2]
        remaining += list(shapely.get_parts(_halves(polygon, axis, at)))
    return pieces


def _clear_of(values: np.ndarray, wanted: float) -> float:
    """Midway between the two vertices around `wanted`."""
    return float(values[values <= wanted].max() + values[values > wanted].min()) / 2


def _halves(area: Geometry, axis: int, at: float) -> list[Geometry]:
    boxes = np.tile(np.add(area.bounds, (-1, -1, 1, 1)), (2, 1))
    boxes[0, 2 + axis] = boxes[1, axis] = at
    try:  # clipping is ten times as fast as intersecting, but promises no valid result
        halves = [shapely.clip_by_rect(area, *box) for box in boxes]
        sound = all(each.geom_type.endswith("Polygon") and each.is_valid for each in halves)
    except shapely.errors.GEOSException:
        sound = False
    if not sound or not math.isclose(shapely.area(halves).sum(), area.area):
        halves = [polygonal(area & shapely.box(*box)) for box in boxes]
    return [half for half in halves if not half.is_empty]
