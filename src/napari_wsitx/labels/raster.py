"""Drawing geometry on a raster. A cell belongs to the polygon that covers its centre."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import shapely
from rasterio import features
from rasterio.transform import Affine
from shapely import Geometry

from napari_wsitx.frame import Window
from napari_wsitx.labels.annotation import Annotation, geometries
from napari_wsitx.labels.pieces import SHARD_VERTICES, shards

_LONG_RUN = 48  # cells; longer runs are filled faster one by one than all at once


def render(annotations: Iterable[Annotation], window: Window, *, all_touched: bool = False) -> np.ndarray:
    """The class value of each cell, as uint16; 0 is unlabelled."""
    labels = sorted((each for each in annotations if each.is_label), key=lambda each: -each.depth)
    values = [each.tissue_class.value for each in labels if each.tissue_class]
    return (burn_touched if all_touched else burn)(geometries(labels), values, window)


def burn(areas: Sequence[Geometry] | np.ndarray, values: Sequence[int], window: Window) -> np.ndarray:
    """Draw each area's value over those before it. rasterio would take Python's time for every vertex."""
    cells = np.zeros((window.height, window.width + 1), np.uint16)
    owners, starts, ends = _runs(np.asarray(areas, object), window)
    flat, lengths, run_values = cells.reshape(-1), ends - starts, np.asarray(values, np.uint16)[owners]
    if lengths.sum() > _LONG_RUN * len(lengths):
        for start, end, value in zip(starts.tolist(), ends.tolist(), run_values.tolist(), strict=True):
            flat[start:end] = value
    else:
        flat[_counted_from(starts, lengths)] = run_values.repeat(lengths)
    return np.ascontiguousarray(cells[:, :-1])


def burn_touched(areas: Sequence[Geometry] | np.ndarray, values: Sequence[int], window: Window) -> np.ndarray:
    """Like `burn`, for every cell that an area reaches at all."""
    cells = np.zeros(window.shape, np.uint16)
    if shapes := [pair for pair in zip(_near(areas, window), values, strict=True) if not pair[0].is_empty]:
        transform = Affine(window.step, 0, window.x, 0, window.step, window.y)
        features.rasterize(shapes, out=cells, transform=transform, all_touched=True)
    return cells


def outline_cells(shapes: np.ndarray, window: Window) -> np.ndarray:
    """Which cells the points, the lines and the edges of the areas pass through."""
    lines = np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)
    points = shapely.get_coordinates(shapely.segmentize(_near(lines, window), window.step))
    columns, rows = ((points - (window.x, window.y)) // window.step).astype(int).T
    inside = (rows >= 0) & (rows < window.height) & (columns >= 0) & (columns < window.width)
    cells = np.zeros(window.shape, bool)
    cells[rows[inside], columns[inside]] = True
    return cells


class LabelIndex:
    """A snapshot of labels, for rendering many windows."""

    def __init__(self, annotations: Iterable[Annotation]) -> None:
        labels = [each for each in annotations if each.is_label]
        intricate = shapely.get_num_coordinates(geometries(labels)) > 25 * SHARD_VERTICES
        self.labels: list[Annotation] = []
        for each, is_intricate in zip(labels, intricate, strict=True):
            self.labels += [replace(each, geometry=part) for part in shards(each.geometry)] if is_intricate else [each]
        self._tree = shapely.STRtree(geometries(self.labels))

    def near(self, window: Window) -> list[Annotation]:
        hits = self._tree.query(shapely.box(*window.bounds), predicate="intersects")
        return [self.labels[index] for index in sorted(hits)]


def _runs(areas: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stretch of a row that an area covers: the area's index, and where it starts and ends.

    Positions count through a raster that is one cell wider than the window.
    """
    polygons, area_of_polygon = shapely.get_parts(areas, return_index=True)
    rings, polygon_of_ring = shapely.get_rings(polygons, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    x, y = (points[:, 0] - window.x) / window.step - 0.5, (points[:, 1] - window.y) / window.step - 0.5
    row_below = np.ceil(y).clip(0, window.height).astype(np.int64)
    edges = np.flatnonzero((row_below[:-1] != row_below[1:]) & (ring[:-1] == ring[1:]))
    # From the top down, so that two areas that share an edge agree on it.
    rising = y[edges] > y[edges + 1]
    upper, lower = edges + rising, edges + ~rising
    counts = row_below[lower] - row_below[upper]
    rows = _counted_from(row_below[upper], counts)
    slopes, upper = ((x[lower] - x[upper]) / (y[lower] - y[upper])).repeat(counts), upper.repeat(counts)
    columns = np.ceil(x[upper] + (rows - y[upper]) * slopes).clip(0, window.width).astype(np.int64)
    size = window.height * (window.width + 1)
    crossings = np.sort(polygon_of_ring[ring[upper]] * size + rows * (window.width + 1) + columns)
    starts, ends = crossings[::2], crossings[1::2]
    starts, ends = starts[starts < ends], ends[starts < ends]
    return area_of_polygon[starts // size], starts % size, ends % size


def _counted_from(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges of these starts and lengths, one after another."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)


def _near(shapes: Sequence[Geometry] | np.ndarray, window: Window) -> np.ndarray:
    return shapely.clip_by_rect(shapes, *np.add(window.bounds, np.multiply((-1, -1, 1, 1), window.step)).tolist())
